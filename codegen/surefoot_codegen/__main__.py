from surefoot_codegen.cli import main

raise SystemExit(main())
