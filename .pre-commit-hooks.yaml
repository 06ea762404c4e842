- id: surefoot-codegen
  name: Regenerate the error catalogue
  description: Checks a Surefoot error catalogue and rewrites what is generated from it.
  entry: surefoot-codegen
  args: [errors.yaml, --python, errors.py]
  language: python
  pass_filenames: false
  always_run: true
