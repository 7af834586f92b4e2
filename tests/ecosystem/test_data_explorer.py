"""The example with dependencies of its own, under a real bridge that installs them."""

import base64
import shutil

import psutil
import pytest

from harness import ROOT
from harness.bridge import plugbridge
from harness.programs import eventually

# The first start downloads DuckDB and matplotlib.
INSTALL_WAIT = 240
ENDLESS = "SELECT sum(hash(range)) FROM range(1000000000000000)"

pytestmark = pytest.mark.timeout(INSTALL_WAIT + 60)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "private.csv").write_text("word\nhidden\n")
    folder = shutil.copytree(ROOT / "examples/sample_data", outside / "data")
    (folder / "link.csv").symlink_to(outside / "private.csv")
    (folder / "broken.parquet").write_text("not Parquet")
    return folder


@pytest.fixture(scope="module")
def bridge(serve_for_module, tmp_path_factory, folder):
    script, env = (
        ROOT / "examples/data_explorer.py",
        {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))},
    )
    listed = plugbridge("list", script, env=env, timeout=INSTALL_WAIT)
    assert listed.returncode == 0, listed.stdout + listed.stderr
    return serve_for_module(f'[plugins.data]\npython = "{script}"\nenv.DATA_FOLDER = "{folder}"', env=env)


@pytest.fixture(scope="module")
def client(bridge):
    return bridge.client()


def test_tables_names_the_columns_and_a_broken_file(client):
    broken, sales = client.call("data__tables").value().splitlines()
    assert broken.startswith('"broken.parquet" cannot be read')
    assert sales == '"sales.csv": month VARCHAR, drink VARCHAR, cups BIGINT, revenue DOUBLE'


def test_a_query_is_answered_with_a_table(client):
    sql = "SELECT drink, sum(cups) AS cups, NULL AS n, 'a|b' AS n FROM \"sales.csv\" GROUP BY 1 ORDER BY 2;"
    assert client.call("data__query", sql=sql).value().splitlines() == [
        "| drink | cups | n | n |",
        "| --- | --- | --- | --- |",
        r"| tea | 875 | NULL | a\|b |",
        r"| coffee | 1765 | NULL | a\|b |",
    ]


def test_a_long_answer_is_cut_and_says_so(client):
    table = client.call("data__query", sql="FROM range(1000000000000)", limit=2).value()
    assert table.endswith("| 0 |\n| 1 |\n\nThese are only the first 2 rows.")


@pytest.mark.parametrize("kind", ["bar", "line"])
def test_a_chart_is_a_png(client, kind):
    sql = 'SELECT month, sum(cups), NULL FROM "sales.csv" GROUP BY 1 ORDER BY 1'
    (image,) = client.call("data__chart", sql=sql, title="From $1^ to $2", kind=kind).result()["content"]
    assert base64.b64decode(image["data"]).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("sql", "code"),
    [
        ("COPY (SELECT 1) TO '{folder}/sales.csv'", "refused"),
        ("SELECT 1; COPY (SELECT 1) TO '{folder}/new.csv'", "refused"),
        ("SET enable_external_access = true", "refused"),
        ("FROM enable_logging(storage = 'file', storage_path = '{folder}/sales.csv')", "refused"),
        ("SELECT (FROM read_text('{folder}/../private.csv'))", "refused"),
        ("FROM '{folder}/../private.csv'", "sql_error"),
        ("FROM '{folder}/link.csv'", "sql_error"),
        ('FROM "link.csv"', "sql_error"),
    ],
)
def test_a_query_cannot_write_or_leave_the_folder(client, folder, sql, code):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert client.call("data__query", sql=sql.format(folder=folder)).error()["code"] == code
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_cancel_stops_the_query(bridge, client):
    client.call("data__tables").value()
    process = psutil.Process(bridge.status("data")["replicas"][0]["pid"])
    before = process.cpu_times().user
    call = client.call("data__query", sql=ENDLESS)
    eventually(lambda: process.cpu_times().user > before + 0.5)
    call.cancel()
    eventually(lambda: process.cpu_percent(interval=0.3) < 5)
    assert process.is_running()
