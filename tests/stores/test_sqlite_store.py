import os
from pathlib import Path

import pytest
from forked import Child, die
from store_rows import count_up, counted

from surefoot.errors import ConfigurationError, StoreUnavailableError, StoreUnreadableError
from surefoot.stores import SQLiteStore


@pytest.mark.parametrize(
    "path", ["", " ", ":memory:", Path(":memory:"), "file::memory:", "sqlite:///a.db", "a\0", None]
)
def test_only_a_file_will_do(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigurationError, match="MemoryStore"):
        SQLiteStore(path)
    assert os.listdir() == []


@pytest.mark.parametrize("touched", [False, True])
def test_every_file_is_for_its_owner_only(sqlite, tmp_path, touched):
    umask = os.umask(0)
    try:
        if touched:
            Path(sqlite.address).touch()
        store = sqlite.open()
        count_up(store, "a")
        owner = store.owner()
    finally:
        os.umask(umask)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    files = dict.fromkeys(["store.db", "store.db-wal", "store.db-shm", owner], 0o600)
    assert modes == {**files, "store.db-owners": 0o700}


def test_every_commit_is_synced(sqlite):
    with sqlite.open()._session() as connection:
        assert connection.fetch("PRAGMA synchronous") == [(2,)]


@pytest.mark.parametrize("content", ["text", "database"])
def test_someone_elses_file_is_refused_untouched(sqlite, tmp_path, content):
    path = Path(sqlite.address)
    if content == "text":
        path.write_text("order,amount\n1042,30\n")
    else:
        sqlite.sql("CREATE TABLE orders (id)")
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(StoreUnreadableError):
        sqlite.open()
    assert (path.read_bytes(), path.stat().st_mode) == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["missing/store.db", "."])
def test_a_path_that_cannot_be_opened_is_named(tmp_path, name):
    with pytest.raises(StoreUnavailableError) as raised:
        SQLiteStore(tmp_path / name)
    assert str(tmp_path / name) in str(raised.value)


def test_every_spelling_of_a_path_is_one_store(tmp_path, monkeypatch):
    name = "a b?mode=memory#%41é.db"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("link").symlink_to(name)
    with SQLiteStore(name) as first, SQLiteStore("~/link") as second:
        monkeypatch.chdir("/")
        count_up(first, "a")
        assert second.read_log("thing", "a") == counted(1)
        assert second.is_alive(first.owner())


def test_dead_owners_files_are_swept(sqlite):
    def work():
        sqlite.open().owner()
        die()

    living = sqlite.open().owner()
    Child(work).wait_for_death()
    folder = f"{sqlite.address}-owners"
    assert len(os.listdir(folder)) == 2
    with sqlite.open() as store:
        assert {living, store.owner()} == set(os.listdir(folder))
    assert os.listdir(folder) == [living]
