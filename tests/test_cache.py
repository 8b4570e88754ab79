import shutil

from builders import asrpipe, finish, tasks_run, wait_until


def shards(cache):
    return set(cache.glob("feature_shards/*/feats.ark"))


def test_pruning_removes_only_what_no_experiment_uses(own, tmp_path):
    cache, other, options = tmp_path / "cache", own.sibling("other"), ("--stop-stage=2", "features.num_mel_bins=8")
    for folder in (cache, tmp_path / "other disk"):
        folder.mkdir()
    (cache / "features").symlink_to(tmp_path / "other disk")
    own.run("--stop-stage=2")
    kept = shards(cache)
    other.run(*options)
    (cache / "corpora/an4").mkdir(parents=True)
    (cache / "features/0123456789abcdef.txt").write_text("a user's")
    listing = asrpipe("cache", cache).out
    assert str(own.folder) in listing and str(other.folder) in listing
    assert "Removed 0 entries" in asrpipe("cache", cache, "--prune").out
    shutil.rmtree(other.folder)
    assert "Removed 0 entries" in asrpipe("cache", cache, "--prune", "--older-than=1").out
    assert f"Removed {len(kept) + 3} entries" in asrpipe("cache", cache, "--prune").out
    assert (
        shards(cache) == kept
        and (cache / "corpora/an4").exists()
        and (cache / "features/0123456789abcdef.txt").exists()
    )
    assert not tasks_run(own.run("--stop-stage=2"))
    assert "features/train" in tasks_run(other.run(*options))


def test_a_graph_that_an_experiment_has_copied_stays_in_the_cache(own, tmp_path):
    own.run("--stop-stage=2")
    assert not (own.folder / "graph_graph").is_symlink()
    assert "Removed 0 entries" in asrpipe("cache", tmp_path / "cache", "--prune").out
    assert not tasks_run(own.sibling("variant").run("--stop-stage=2"))


def test_linked_files_count_once(own, tmp_path):
    own.run("--stop-stage=1", "features.num_mel_bins=80", "features.frame_shift=1")
    total = next(line for line in asrpipe("cache", tmp_path / "cache").out.splitlines() if line.startswith("| all"))
    features = sum(path.stat().st_size for path in shards(tmp_path / "cache")) / 1e6
    assert features <= float(total.split("|")[3]) < 1.2 * features


def test_a_cache_in_use_and_a_folder_that_is_none_are_not_pruned(own, tmp_path):
    assert "is not a cache" in asrpipe("cache", tmp_path, "--prune", status=2).err
    process = own.start("train.epochs=9999")
    wait_until((tmp_path / "cache/data").exists)
    assert "in use by a running experiment" in asrpipe("cache", tmp_path / "cache", "--prune", status=2).err
    process.kill()
    finish(process, status=-9)
