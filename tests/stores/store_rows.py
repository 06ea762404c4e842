from surefoot.stores.backend import Change, Row


def change(key, revision=1, *, kind="thing", status="open", updated=1.0, body=b"{}", **options):
    return Change(Row(kind, key, revision, status, updated, body), **options)


def count_up(store, *keys):
    """Add one to the revision of each row, and log it, in a single write."""
    while True:
        rows = [store.read("thing", key) for key in keys]
        revisions = [1 if row is None else row.revision + 1 for row in rows]
        pairs = zip(keys, revisions, strict=True)
        if store.write(*(change(key, n, append=[b"%d" % n]) for key, n in pairs)):
            return


def counted(to):
    return [b"%d" % n for n in range(1, to + 1)]
