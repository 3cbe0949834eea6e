import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from bidsapp.core.storage import write_array
from bidsapp.tables.square import _read_tidy, read_square
from tests.studies import QUICK, REGIONS, people, read, restdx, restdx_data, signals, write, write_series

NAMES = ["P01", "P02", "P03"]
R = np.array([np.corrcoef(signals(number, patient=True).T) for number in range(3)])
R[:, 0, 1] = R[:, 1, 0] = 0.9  # Its Fisher z is above 1.
DIAGONAL = np.eye(len(REGIONS), dtype=bool)


def fisher(r, diagonal=0.0):
    return np.where(DIAGONAL, diagonal, np.arctanh(np.where(DIAGONAL, 0, r)))


def named(values):
    return pd.DataFrame(values, REGIONS, REGIONS)


def imported(bids, name):
    return read(bids, f"sub-{name}/func/*relmat.tsv").set_index("region")


def save_7_3(path, values):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["fc"] = values.T


SAVED = {
    "{}.txt": lambda path, r: np.savetxt(path, r),
    "{}_named.csv": lambda path, r: named(fisher(r)).to_csv(path),
    "{}_header.tsv": lambda path, r: named(r).to_csv(path, sep="\t", index=False),
    "{}_node.tsv": lambda path, r: named(r).to_csv(path, sep="\t", index_label="Node"),
    "{}_from_r.txt": lambda path, r: named(r).to_csv(path, sep=" ", index_label=False, quoting=2),
    "{}_named_backwards.csv": lambda path, r: named(r)[REGIONS[::-1]].assign(lobe="frontal").to_csv(path),
    "{}_counted.csv": lambda path, r: pd.DataFrame(r).to_csv(path),
    "{}_european.csv": lambda path, r: named(fisher(r, np.nan)).to_csv(path, sep=";", decimal=","),
    "{}_lower.csv": lambda path, r: np.savetxt(path, np.tril(r), delimiter=","),
    "{}.xlsx": lambda path, r: named(r).to_excel(path, startrow=1, startcol=1),
    "{}.npy": lambda path, r: np.save(path, fisher(r, np.inf)),
    "{}.npz": lambda path, r: np.savez(path, fc=r, regions=REGIONS),
    "{}.mat": lambda path, r: scipy.io.savemat(path, {"fc": r, "tr": 2.0, "names": np.array(REGIONS, object)}),
    "{}_v73.mat": save_7_3,
    "ROICorrelation_{}.mat": lambda path, r: scipy.io.savemat(path, {"ROICorrelation": r}),
    "ROICorrelation_FisherZ_{}.txt": lambda path, r: np.savetxt(path, fisher(r, np.inf), "%24.16e", "\t", "\t\r\n"),
}
WITH_NAMES = ("named", "header", "node", "from_r", "european", "xlsx", "npz")


def save_each(folder, pattern, matrices=R, save=None):
    folder.mkdir(exist_ok=True)
    for name, r in zip(NAMES, matrices, strict=True):
        (save or SAVED[pattern])(folder / pattern.format(name), r)
    return folder


@pytest.mark.parametrize("pattern", SAVED)
def test_a_matrix_comes_back_as_its_pearson_r_however_it_was_saved(tmp_path, pattern):
    restdx_data("import", save_each(tmp_path / "source", pattern), tmp_path / "bids")
    ours = imported(tmp_path / "bids", "P02")
    np.testing.assert_allclose(ours, R[1], atol=1e-6)
    has_names = pattern == "{}.mat" or any(word in pattern for word in WITH_NAMES)
    assert list(ours) == (REGIONS if has_names else [str(number + 1) for number in range(12)])
    assert not list(tmp_path.glob("bids/**/*timeseries.tsv"))


def test_r_or_z_is_asked_for_where_the_values_do_not_show_it(tmp_path):
    source = save_each(tmp_path / "source", "{}.txt", np.where(DIAGONAL, 0, R))
    assert "--values r or --values z" in restdx_data("import", source, tmp_path / "bids", code=64).err
    for scale, expected in (("r", R[0, 0, 1]), ("z", np.tanh(R[0, 0, 1]))):
        restdx_data("import", source, tmp_path / scale, "--values", scale)
        assert imported(tmp_path / scale, "P01").iloc[0, 1] == pytest.approx(expected)


def test_one_value_above_1_makes_every_matrix_fisher_z(tmp_path):
    weak = np.array([0.5 * R[0], 0.5 * R[1], R[2]])
    restdx_data("import", save_each(tmp_path / "source", "{}.txt", fisher(weak)), tmp_path / "bids")
    assert imported(tmp_path / "bids", "P01").iloc[0, 1] == pytest.approx(0.45)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (np.cov(signals(0).T) / 4, "covariance"),
        (fisher(R[2]), "cannot be Pearson r"),
        (R[2] + np.triu(np.full((12, 12), 0.05), 1), "not symmetric"),
        (300 * R[2], "no correlations"),
        (signals(0), "no connectivity matrix"),
        (R[2, :11, :11], "11 regions"),
    ],
)
def test_a_file_that_is_no_such_matrix_fails_alone(tmp_path, odd, message):
    source = save_each(tmp_path / "source", "{}.txt", [R[0], R[1], odd])
    said = restdx_data("import", source, tmp_path / "bids", code=65).err
    assert "1 of 3 scans" in said and message in said


def test_a_matrix_among_time_series_is_refused_and_square_time_series_are_not(tmp_path):
    source = save_each(tmp_path / "source", "{}.txt", [signals(0, volumes=12), signals(1), R[0]])
    said = restdx_data("import", source, tmp_path / "bids", "--rows", "volumes", code=65).err
    assert "1 of 3 scans" in said and "P03.txt holds a connectivity matrix" in said


def test_a_matrix_that_is_named_as_a_time_series_is_refused(tmp_path):
    write(tmp_path / "bids/dataset_description.json", {"Name": "Mistaken", "BIDSVersion": "1.11.0"})
    write_series(tmp_path / "bids", "sub-01_task-rest", R[0])
    assert "connectivity matrix" in restdx(tmp_path / "bids", tmp_path / "out", "participant", code=65).err


def test_a_region_without_connections_is_lost(tmp_path):
    cut = R.copy()
    cut[0, 4, :] = cut[0, :, 4] = 0
    restdx_data("import", save_each(tmp_path / "source", "{}.txt", cut), tmp_path / "bids")
    assert imported(tmp_path / "bids", "P01").isna().all().tolist() == [region == 4 for region in range(12)]


@pytest.mark.parametrize("people_last", [False, True])
def test_a_stack_needs_its_ids_and_never_takes_the_order_of_the_phenotypes(tmp_path, people_last):
    stack = np.moveaxis(R, 0, -1) if people_last else R
    table = write(tmp_path / "source/participants.tsv", "id\tage\nP03\t33\nP02\t22\nP01\t11\n")
    np.save(tmp_path / "source/all.npy", stack)
    assert f"--ids {table}" in restdx_data("import", tmp_path / "source", tmp_path / "bids", code=64).err
    short = write(tmp_path / "short.txt", "P01\nP02\n")
    assert "has 2 IDs" in restdx_data("import", tmp_path / "source", tmp_path / "bids", "--ids", short, code=65).err

    restdx_data("import", tmp_path / "source", tmp_path / "a", "--ids", write(tmp_path / "ids.txt", "\n".join(NAMES)))
    scipy.io.savemat(tmp_path / "source/own.mat", {"fc": stack, "subjects": np.array(NAMES, object)})
    restdx_data("import", tmp_path / "source/own.mat", tmp_path / "b")
    for bids in (tmp_path / "a", tmp_path / "b"):
        np.testing.assert_allclose(imported(bids, "P03"), R[2], atol=1e-6)
        assert read(bids / "participants.tsv")["age"].tolist() == [11, 22, 33]


@pytest.mark.parametrize("stacked", [False, True])
def test_conn_results_lose_their_extra_targets(tmp_path, stacked):
    z = np.concatenate([fisher(R, np.nan), np.ones((3, 12, 2))], axis=2)
    names = {"names": np.array(REGIONS, object), "names2": np.array([*REGIONS, "Grey Matter", "Effect"], object)}
    files = {f"Subject00{number + 1}_": one for number, one in enumerate(z)}
    for prefix, values in ({"": np.moveaxis(z, 0, -1)} if stacked else files).items():
        scipy.io.savemat(tmp_path / f"resultsROI_{prefix}Condition001.mat", {"Z": values} | names)
    write(tmp_path / "participants.tsv", "participant_id\tage\nsub-01\t1\nsub-03\t3\nsub-04\t4\n")
    assert "--ids" in restdx_data("import", tmp_path, tmp_path / "bids", code=64).err
    restdx_data("import", tmp_path, tmp_path / "bids", "--ids", tmp_path / "participants.tsv")
    pd.testing.assert_frame_equal(imported(tmp_path / "bids", "03"), named(R[1]), check_names=False, atol=1e-6)


def test_a_pickle_in_a_numpy_file_is_never_loaded(tmp_path):
    np.savez(tmp_path / "all.npz", fc=R, ids=np.array(NAMES, object))
    assert "plain arrays" in restdx_data("import", tmp_path / "all.npz", tmp_path / "bids", code=65).err


@settings(max_examples=25)
@given(st.integers(3, 8), st.booleans(), st.booleans(), st.sampled_from(",;\t "), st.booleans())
def test_any_labelling_of_a_matrix_gives_its_values(tmp_path_factory, size, header, index, separator, numbered):
    r = R[0, :size, :size]
    names = list(range(1, size + 1)) if numbered else REGIONS[:size]
    path = tmp_path_factory.getbasetemp() / "matrix.txt"
    pd.DataFrame(r, names, names).to_csv(path, sep=separator, header=header, index=index)
    found_names, values = read_square(path)
    np.testing.assert_allclose(values, r)
    assert found_names == (list(map(str, names)) if header or index else None)


def test_matrices_go_through_every_level_and_give_what_their_signals_give(tmp_path):
    table = people(16)
    for folder in ("matrices", "signals"):
        write(tmp_path / folder / "participants.tsv", table)
    for number, row in enumerate(table.itertuples()):
        values = pd.DataFrame(signals(0 if number == 2 else number, row.group == "MDD"), columns=REGIONS)
        write(tmp_path / f"signals/{row.participant_id}.csv", values)
        order = REGIONS[::-1] if number == 5 else REGIONS
        values[order].corr().to_csv(tmp_path / f"matrices/{row.participant_id}.csv")

    for folder in ("signals", "matrices"):
        bids = tmp_path / f"{folder}-bids"
        out = tmp_path / f"{folder}-out"
        restdx_data("import", tmp_path / folder, bids)
        restdx(bids, out, "participant")
        if folder == "signals":
            restdx(bids, out, "group", *QUICK, "--skip-final-fit")
    assert "16 were already finished" in restdx(bids, out, "participant").err
    restdx(bids, out, "check")
    assert set(read(out / "logs/check_runs.tsv")["status"]) == {"ready"}
    said = restdx(bids, out, "group", *QUICK, "--models", "depressiongraph").err
    assert "depressiongraph on custom is left out" in said and "2 scans are copies of 1" in said

    ours, theirs = (read(tmp_path, f"{name}-out/group/group/*predictions.tsv") for name in ("matrices", "signals"))
    np.testing.assert_allclose(ours["probability"], theirs["probability"], atol=1e-3)
    restdx(bids, out, "predict", "--model", out / "group/group/model")
    assert read(out, "predict/group/*predictions.tsv")["probability"].notna().all()


@given(size=st.integers(3, 12), names=st.sampled_from(["{}", "region {}", "=R{}"]), lost=st.booleans())
def test_our_own_matrices_are_read_quickly_and_as_any_other(tmp_path_factory, size, names, lost):
    path = tmp_path_factory.mktemp("square") / "relmat.tsv"
    r = np.corrcoef(np.random.default_rng(size).standard_normal((size, 30)))
    if lost:
        r[1] = r[:, 1] = np.nan
    write_array(path, r, [names.format(number + 1) for number in range(size)], square=True)
    quick_names, quick_values = _read_tidy(path, path.read_text())
    path.write_text(path.read_text().replace("\t", ";"))
    slow_names, slow_values = read_square(path)
    assert quick_names == slow_names
    np.testing.assert_array_equal(quick_values, slow_values)
    np.testing.assert_array_equal(quick_values, r)
