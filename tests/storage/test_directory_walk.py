from qapref.storage.directory_walk import iter_files_with_suffixes, walk_directories


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_links_are_followed_once_and_hidden_files_are_skipped(tmp_path):
    create_files(
        tmp_path, "top/b.CSV", "top/a/z.csv", "top/._b.csv", "top/~$b.csv", "top/.git/c.csv", "top/x.txt", "far/d.csv"
    )
    (tmp_path / "top" / "link").symlink_to(tmp_path / "far")
    (tmp_path / "top" / "a" / "loop").symlink_to(tmp_path / "top")
    root = tmp_path / "top"
    assert list(iter_files_with_suffixes(root, [".csv"])) == [f"{root}/b.CSV", f"{root}/a/z.csv", f"{root}/link/d.csv"]
    assert [listing.other_files for listing in walk_directories([root, root / "a"], [".csv"])] == [
        [f"{root}/x.txt"],
        [],
        [],
    ]


def test_a_subdirectory_can_be_pruned_and_a_listing_error_is_reported(tmp_path):
    create_files(tmp_path, "results/a.csv", "mine/b.csv")
    files, errors = [], []
    for listing in walk_directories([tmp_path, tmp_path / "gone"], [".csv"], on_error=errors.append):
        listing.subdirectories[:] = [name for name in listing.subdirectories if name != "results"]
        files += listing.files
    assert files == [f"{tmp_path}/mine/b.csv"]
    assert [error.filename for error in errors] == [f"{tmp_path}/gone"]
