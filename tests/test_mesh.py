"""`hbmfit mesh` as a user runs it."""

import json

import pytest


def answer(hbmfit, *args):
    done = hbmfit("mesh", *args, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def prose(hbmfit, *args):
    return " ".join(hbmfit("mesh", *args).stdout.split())


def test_a_refusal_is_explained_and_ends_in_meshes_that_work(hbmfit):
    text = prose(hbmfit, "v4-32", "--mesh", "data=2,fsdp=2,tensor=4")
    assert "v4-32 is 16 devices on 2x2x4 chips; no axis wraps around." in text
    assert "fsdp=2 cannot be made from z=4, which the later axes leave" in text
    assert "the nearest that it accepts: `data=2,tensor=4,fsdp=2`" in text
    assert "Our order has shorter rings on tensor than JAX's with splitting" in text


def test_two_cores_share_a_chip(hbmfit):
    done = hbmfit("mesh", "v3-8", "--mesh", "1,8,1")
    assert "  0,1 - 2,3\n  |     |\n  6,7 - 4,5\n" in done.stdout
    assert "so it sees 4 of the 8. Use a plain Mesh" in " ".join(done.stdout.split())


def test_the_picture_shows_each_ring_and_only_where_it_fits(hbmfit):
    picture = "  A0 - A1\n  |    |\n  A3 - A2\n\n  B0 - B1\n  |    |\n  B3 - B2\n"
    assert picture in hbmfit("mesh", "v5e-8", "--mesh", "2,4").stdout
    large = hbmfit("mesh", "v5e-256", "--mesh", "64,4").stdout
    assert "A0" not in large
    assert len(large.splitlines()) < 40


def test_slices_is_a_shorthand_for_a_mesh_across_them(hbmfit):
    spanning = answer(hbmfit, "v6e-16", "--slices", "2", "--mesh", "data=-1,tensor=8")
    assert spanning == answer(hbmfit, "v6e-16", "--mesh", "data=2,tensor=8", "--dcn", "data=2")
    assert spanning["hardware"]["devices"] == 32
    assert [axis["islands"] for axis in spanning["axes"]] == [2, 1]


def test_a_kind_alone_takes_its_size_from_the_topology_or_the_mesh(hbmfit):
    named = answer(hbmfit, "v4-32", "--mesh", "-1,4")
    assert named == answer(hbmfit, "TPU v4", "--mesh", "4,4")
    assert named == answer(hbmfit, "v4", "--topology", "2x2x4", "--mesh", "4,-1")


def test_gpus_keep_the_last_axis_within_a_host(hbmfit):
    axes = answer(hbmfit, "h100:32", "--mesh", "4,8")["axes"]
    assert [axis["links"] for axis in axes] == ["network", "NVLink"]
    assert axes[0]["seconds"]["all-reduce"] > axes[1]["seconds"]["all-reduce"]


def test_a_cost_that_is_unknown_is_null(hbmfit):
    for hardware in ("cpu:16", "t4:16"):
        assert answer(hbmfit, hardware, "--mesh", "16")["axes"][0]["seconds"]["all-gather"] is None


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("v4-8 --mesh 2,4", "needs 8 devices, but v4-8 has 4 (the name counts cores"),
        ("v4-8 --mesh 1,8", "try '1,4'"),
        ("v4-8 --mesh 4 --slices 2", "but 2 slices of v4-8 have 8"),
        ("v4-8 --mesh 4,x", "--mesh '4,x': column 4"),
        ("v4-8 --mesh 4 --topology 2x2x2", "topology 2x2x2 has 8 devices, but v4-8 has 4"),
        ("v4-8 --mesh 4 --topology big", "--topology 'big': expected the chips along each axis"),
        ("h100:8 --mesh 8 --topology 2x4", "only TPUs have a topology"),
        ("v4-8 --mesh 2,2 --dcn 2", "--dcn '2': its length is 1, and that of --mesh is 2"),
        ("v4-8 --mesh a=4 --dcn b=2", "--mesh has no axis 'b'"),
        ("v4-8 --mesh 4 --dcn 2 --slices 3", "it multiplies to 2, but --slices is 3"),
        ("v4-8 --mesh 4 --dcn 1048576", "past the limit of 1048576 devices"),
        ("v4 --mesh -1", "a size of -1 needs a device count"),
        ("h100-nvl:8 --mesh 8", "did you mean h100?"),
        ("trilium-8 --mesh 8", "did you mean v6e?"),
    ],
)
def test_bad_usage_names_the_place_and_the_cause(hbmfit, args, message):
    done = hbmfit("mesh", *args.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize("words", [["mesh", "v4-8"], ["shape", "f32[8,128]", "--spec", "\udce9"]])
def test_an_axis_whose_name_is_not_utf_8_still_gives_json(hbmfit, words):
    done = hbmfit(*words, "--mesh", "\udce9=4", "--json")
    assert done.returncode == 0, done.stderr
    assert "\ufffd" in json.dumps(json.loads(done.stdout), ensure_ascii=False)
