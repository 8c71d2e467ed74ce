"""A file of rewards, as people and spreadsheets save it."""

import bz2
import gzip
import lzma

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxbandit.cli.data_file import read_data

CLEAN = "variant,note,revenue\nNA,,1.5\n007,x,0\nNone,,-2\nNA,,2.5\n007,,1e3\n"
ARMS = {"007": [0, 1000], "NA": [1.5, 2.5], "None": [-2]}

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def read(tmp_path, content, encoding="utf-8", **layout):
    (tmp_path / "past.csv").write_bytes(content.encode(encoding))
    return read_data(tmp_path / "past.csv", **{"arm": "variant", "reward": "revenue", **layout})


def rewards(problem):
    rows = np.split(problem.values, np.cumsum(problem.size)[:-1])
    return {name: row.tolist() for name, row in zip(problem.names, rows)}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        "\n,,\n" + CLEAN.replace("\n", "\n\n  \n, ,\n"),
        CLEAN.replace("variant", "Variant ").replace("revenue", "REVENUE"),
        CLEAN.replace(",x,", ',"a;b, ""c""\nd",').replace("1.5", '"1.5"'),
        CLEAN.replace("-2", "−2"),
        f"Revenue, by variant\n\n{CLEAN}",
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_a_file_as_it_is_saved_gives_the_clean_result(tmp_path, content):
    assert rewards(read(tmp_path, content)) == ARMS


@pytest.mark.parametrize(("ending", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_a_compressed_file(tmp_path, ending, module):
    path, content = tmp_path / f"past.csv.{ending}", module.compress(CLEAN.encode())
    path.write_bytes(content)
    assert rewards(read_data(path, "variant", "revenue")) == ARMS
    for damaged in (content[:-12], content[:12] + bytes(40), CLEAN.encode()):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="cannot read the file"):
            read_data(path, "variant", "revenue")


@pytest.mark.parametrize(("won", "lost"), [("TRUE", "FALSE"), ("True", "0"), ("t", "f")])
def test_true_is_one_and_false_is_zero(tmp_path, won, lost):
    content = f"variant,revenue\na,{won}\na,{lost}\nb, {won}\n"
    assert rewards(read(tmp_path, content)) == {"a": [1, 0], "b": [1]}
    with pytest.raises(ValueError, match="row 5, the revenue 'maybe'"):
        read(tmp_path, f"{content}b,maybe\n")
    with pytest.raises(ValueError, match=f"row 2, the revenue '{won}'"):
        read(tmp_path, f"{content}b,3.5\n")


def read_wide(tmp_path, content, **layout):
    return read(tmp_path, content, arm=None, reward=None, **layout)


@pytest.mark.parametrize(
    ("content", "layout"),
    [
        ("old,new\n0,1\n1,1\n,0\n", {}),
        ("new\told\n1\t0\n1\t1\n0\n", {}),
        ("Sales, by page\n\nold;new\nFALSE;TRUE\nTRUE;TRUE\n;FALSE\n;\n", {}),
        ('"","old","new"\n"1",0,1\n"2",1,1\n"3",NA,0\n', {}),
        ("old,new\n0,\n,1\n,1\n1,\n,0\n", {}),
        ("old;new\n0,0;1,0\n1,0;1,0\n;0,0\n", {"decimal_comma": True}),
        ("date,old,new\nMay 1,0,1\nMay 2,1,1\nMay 3,,0\n", {"columns": "old, new"}),
    ],
)
def test_a_column_for_each_arm(tmp_path, content, layout):
    found = rewards(read_wide(tmp_path, content, **layout))
    assert list(found.items()) == [("new", [1, 1, 0]), ("old", [0, 1])]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("old,new\n0,1\n,1\n1,0\n", "row 3, the reward of old is missing"),
        ("old,new\n0,1\n1,x\n", "row 3, the reward of new 'x'"),
        ("old,new\n0,\n1,\n", "arm 'new' has no data"),
        ("old,old\n0,1\n", "2 columns called 'old'"),
        ("variant,revenue\n0,1\n1,3\n", "'variant' may not be an arm's name.*--columns"),
        ("user_id,old,new\n7,0,1\n", "'user_id' may not be an arm's name"),
        ("0,1\n1,1\n", "'0' may not be an arm's name"),
        ("k,old,new\n" + "".join(f"{k},0,1\n" for k in range(10)), "'k' may number the rows"),
        ("arm,sales\n0,1\n1,3\n", "no column 'reward'"),
        ("page,sales\nold,1\n2,3\n", "no column 'arm'"),
    ],
)
def test_columns_that_may_not_be_arms_are_refused(tmp_path, content, cause):
    with pytest.raises(ValueError, match=cause):
        read_wide(tmp_path, content)


def test_names_that_look_alike(tmp_path):
    assert read(tmp_path, "variant,revenue\nZo\u00eb,1\nZoe\u0308,3\n").names == ("Zoë",)


def test_decimal_commas_are_read_only_on_request(tmp_path):
    content = CLEAN.replace(",", ";").replace(".", ",")
    with pytest.raises(ValueError, match=r"row 2, the revenue '1,5'.*--decimal-comma"):
        read(tmp_path, content)
    assert rewards(read(tmp_path, content, decimal_comma=True)) == ARMS
    with pytest.raises(ValueError, match=r"row 6, the revenue '1\.000' has a point"):
        read(tmp_path, content.replace("1e3", "1.000"), decimal_comma=True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (",,-2", ",,", "row 4, the revenue is missing"),
        (",,-2", "", "row 4, the revenue is missing"),
        ("None,,-2", "\n\n,,-2", "row 6, the variant is missing"),
        ("None,,-2", ",only a note,", "row 4, the variant is missing"),
        ("-2", "NA", "row 4, the revenue 'NA' is not a finite number"),
        ("-2", "inf", "row 4, the revenue 'inf'"),
        ("-2", "$2", r"row 4, the revenue '\$2'"),
        ("1.5", "1,5", "row 2 has 4 cells, but the header has 3"),
        ("\nNA,,2.5", "\n\nNA,,2,5", "row 6 has 4 cells"),
        ("None", '"None', "row 4 opens a quote"),
        ("1e3\n", "1e3\nTotal,,1002\n", "row 7 is a 'Total'"),
        ("revenue", "revenu", "row 1 has no column 'revenue': did you mean 'revenu'"),
        ("1e3\n", "1e3\nnone.,,1\n", "'none.' in row 7 is spelled almost as 'None'"),
        ("1e3\n", "1e3\nNo\u200bne,,1\n", "in row 7 is spelled almost as 'None'"),
        ("variant,note", "NA,,7\nvariant,note", "row 1 has an arm, but the header is row 2"),
        ("1e3\n", '1e3,"x', "row 6 has 4 cells"),
        (CLEAN, 'variant,revenue,note\na,1,"x\nb,2,y', "row 2 opens a quote"),
        ("note", "variant", "2 columns called 'variant'"),
        (CLEAN, "variant,revenue\n\n", "no rows below the header"),
        (CLEAN, "\n", "the file is empty"),
    ],
)
def test_a_bad_row_is_named_and_never_dropped(tmp_path, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, CLEAN.replace(old, new))


def test_a_file_that_cannot_be_read(tmp_path, command):
    with pytest.raises(ValueError, match="not UTF-8"):
        read(tmp_path, CLEAN, "utf-16")
    assert "absent.csv" in command.refusal("regret --data absent.csv")


def test_a_column_of_counts_makes_a_histogram(tmp_path):
    problem = read(tmp_path, "variant,revenue,n\nb,0,3\na,1,2\nb,4,0.5\nb,4,0.5\n", count="n")
    assert problem.names == ("a", "b")
    assert_allclose(problem.means, [1, 1])
    with pytest.raises(ValueError, match="row 2, the n '-3' is negative"):
        read(tmp_path, "variant,revenue,n\nb,0,-3\n", count="n")


def counted(tmp_path, rows, /, **layout):
    content = "variant,visitors,conversions\n" + rows.replace(" ", "\n")
    return read(tmp_path, content, **{"reward": "conversions", "count": "visitors", **layout})


DAYS = "old,400,45 old,600,55 new,200,20 new,300,55"


@pytest.mark.parametrize(
    ("rows", "layout", "means"),
    [
        ("old,1000,100 new,500,75", {}, [0.15, 0.1]),
        ("old,1000,0 new,500,1", {}, [0.002, 0]),
        (DAYS, {"rows": "totals"}, [0.15, 0.1]),
        ("old,1000,100 new,500,75", {"rows": "rewards"}, [75, 100]),
        ("old,900,0 old,100,1 new,425,0 new,75,1", {}, [0.15, 0.1]),
        ("old,9,0 old,1,1 new,4,0 new,1,1 " * 2, {}, [0.2, 0.1]),
        ("old,50,1 old,50,5 new,40,1 new,40,2 new,120,5", {}, [3.6, 3]),
        ("old,900,0 old,100,20 new,900,0 new,100,25", {}, [2.5, 2]),
        ("old,3,0.5 old,1,4.5 new,1,2.5 new,1,7", {}, [4.75, 1.5]),
    ],
)
def test_totals_are_told_from_a_histogram(tmp_path, rows, layout, means):
    problem = counted(tmp_path, rows, **layout)
    assert problem.names == ("new", "old")
    assert_allclose(problem.means, means, 1e-6)


@pytest.mark.parametrize(
    ("rows", "layout", "cause"),
    [
        (DAYS, {}, "--rows rewards if .* --rows totals if"),
        ("old,90,0 old,80,1 old,99,0 new,90,1 new,95,0", {}, "--rows totals"),
        ("old,1000,0.1 new,500,0.15", {}, "average over its visitors.*a row for each reward"),
        ("old,100,523.5 old,90,480 new,50,310 new,60,333", {}, "a row for each reward"),
        ("old,1000,100 new,500,75", {"count": None}, "may be a total: give --count"),
        ("old,10,100 new,500,75", {"rows": "totals"}, "row 2, the conversions '100' is not"),
        (DAYS, {"rows": "total"}, "did you mean 'totals'"),
    ],
)
def test_rows_that_may_be_totals_are_refused(tmp_path, rows, layout, cause):
    with pytest.raises(ValueError, match=cause):
        counted(tmp_path, rows, **layout)


@pytest.mark.parametrize("column", ["reward", "Total revenue"])
def test_amounts_are_not_taken_for_successes(tmp_path, column):
    with pytest.raises(ValueError, match="--rows rewards"):
        read(tmp_path, f"variant,{column},n\na,1,10\nb,4,10\n", reward=column, count="n")
