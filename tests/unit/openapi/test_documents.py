"""Documents as people save them, and where their references may lead."""

import json

import pytest

from harness.openapi_documents import document_of
from plugbridge.adapters.openapi import document as documents
from plugbridge.adapters.openapi.document import Document
from plugbridge.adapters.openapi.operation import Unservable
from plugbridge.adapters.openapi.parsing import Unreadable, parse
from plugbridge.adapters.openapi.sources import File, Folder, Origin
from plugbridge.adapters.settings import Unusable
from plugbridge.config.openapi_files import files_of

SECRET = "s3cret-value"


def load(folder, text="", files=()):
    for name, content in {"api/openapi.yaml": f"openapi: 3.1.0\n{text}", **dict(files)}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return Document.load(Folder(str(folder / "api/openapi.yaml")))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text", ['{\r\n\t"a": "é"\r\n}', "---\r\na:\té\r\n", '{a: "é",}', "a: 1\na: é\n---\n"]
)
def test_the_content_decides_how_a_file_is_read(text, encoding):
    assert parse(text.encode(encoding)) == {"a": "é"}


def test_yaml_is_read_as_version_1_2():
    texts = ["no", "on", "y", "1:30", "=", "2024-01-02", "1_000", ".inf", "1e999", "<<"]
    assert parse(f"a: [{', '.join(texts)}]".encode())["a"] == texts
    assert parse(b"a: [012, 0x1F, 1e3, ~, True, '1', !!str 2]")["a"] == [12, 31, 1000.0, None, True, "1", "2"]
    assert list(parse(b"200: a\nnull: b\n1.10: c")) == ["200", "null", "1.10"]


def test_a_mappings_own_keys_come_before_those_it_merges():
    merged = parse(b"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: {<<: *a, y: 4}")
    assert (merged["c"], merged["d"]) == ({"x": 3, "y": 1, "z": 2}, {"x": 1, "y": 4})


def test_characters_that_nothing_can_carry_are_replaced():
    assert parse(b'{"a": "x\\ud83d", "\\ud83d": 1}') == {"a": "x?", "?": 1}
    assert parse("a: x\x92y".encode()) == {"a": "x y"}


ALIAS_BOMB = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
ALIAS_TOWER = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(300))


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"\n<!DOCTYPE html><title>Swagger UI</title>", "web page.*openapi.json"),
        (b"a:\n\tb: 1", "line 2.*tab"),
        (b'{"a": 1\n"b": 2}', "not valid JSON.*line 2"),
        (b"a: caf\xe9", "save it as UTF-8"),
        (b"a: 1\n---\nb: 2", "several YAML documents"),
        (b"a: &a [*a]", "line 1.*anchor"),
        (ALIAS_BOMB.encode(), "aliases for more than"),
        (b"a: &a " + b"x" * 100_000 + b"\nb: [" + b"*a," * 1000 + b"]", "aliases for more than"),
        (ALIAS_TOWER.encode(), "nested"),
        (b"a: " + b"[" * 100_000, "nest"),
        (b"[" * 100_000, "nested"),
        (b"[" * 300 + b"]" * 300, "nested"),
    ],
    ids=lambda each: each[:20] if isinstance(each, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(data, problem):
    with pytest.raises(Unreadable, match=problem):
        parse(data)


@pytest.mark.parametrize(
    ("text", "version"), [("swagger: 2.0", "2.0"), ("openapi: 3.0.4", "3.0"), ("openapi: '3.2.0'", "3.1")]
)
def test_a_version_may_be_a_number(text, version):
    assert document_of(parse(text.encode())).version == version


@pytest.mark.parametrize(("text", "problem"), [("", "not OpenAPI"), ("openapi: 4.0.0", "unknown version")])
def test_another_kind_of_file_is_refused(tmp_path, text, problem):
    with pytest.raises(Unusable, match=problem):
        load(tmp_path, files={"api/openapi.yaml": text})


def test_references_to_one_target_read_the_same_from_any_file(tmp_path):
    document = load(
        tmp_path,
        "a: &a {$ref: './my models/pet.yaml'}\nb: *a\nc/d~: {type: string}\ne: {$ref: '#/c~1d%7E0'}",
        {
            "api/my models/pet.yaml": "allOf: [&p {$ref: '#'}, *p, {$ref: '../my%20models/pet.yaml'}, "
            "{$ref: '../openapi.yaml#/c~1d~0'}]"
        },
    )
    pet = document.root["a"]["$ref"]
    refs = [each["$ref"] for each in document.resolve(pet)["allOf"]]
    assert refs == [pet, pet, pet, document.root["e"]["$ref"]]
    assert document.resolve(refs[-1]) == {"type": "string"}


def test_a_pointer_passes_through_a_reference_and_an_anchor_is_found(tmp_path):
    files = {"api/index.yaml": "Pet: {type: object}"}
    document = load(tmp_path, "schemas: {$ref: index.yaml}\nx: {$anchor: tag, type: string}", files)
    assert document.resolve("#/schemas/Pet") == {"type": "object"}
    assert document.resolve("#tag")["type"] == "string"


@pytest.mark.parametrize(
    ("ref", "problem"),
    [
        ("../outside.yaml", "outside the document's folder"),
        ("%2e%2e/outside.yaml", "outside the document's folder"),
        ("link.yaml", "outside the document's folder"),
        ("env.yaml", "hidden"),
        ("plugbridge.toml", "ends in none"),
        (".config/a.yaml", "hidden"),
        ("key.json", "not OpenAPI"),
        ("key.json#/private_key", "not lead to an object"),
        ("broken.yaml", "line 1"),
        ("http://127.0.0.1:1/a.yaml", "not a file"),
        ("http://[/a.yaml", "not a path"),
        ("missing.yaml", "does not exist"),
        ("#/missing", "leads to nothing"),
        ("#/a/x", "leads to nothing"),
        ("#/a", "circle"),
    ],
)
def test_a_reference_reaches_no_other_folder_and_no_secret(tmp_path, ref, problem):
    schema = f"{{type: string, description: {SECRET}}}"
    files = dict.fromkeys(("outside.yaml", "api/plugbridge.toml", "api/.env", "api/.config/a.yaml"), schema)
    files["api/key.json"] = json.dumps(
        {"type": "service_account", "private_key": SECRET, "options": {"a": 1}}
    )
    files["api/broken.yaml"] = f"a: *{SECRET}"
    document = load(tmp_path, f"a: {{$ref: '{ref}'}}", files)
    (tmp_path / "api/link.yaml").symlink_to("../outside.yaml")
    (tmp_path / "api/env.yaml").symlink_to(".env")
    with pytest.raises(Unservable, match=problem) as raised:
        document.followed(document.root["a"])
    assert SECRET not in str(raised.value)
    shown = {each.name for each in files_of(tmp_path / "api/openapi.yaml")}
    assert shown <= {"openapi.yaml", "key.json", "broken.yaml", "missing.yaml"}


def test_a_document_at_a_url_refers_only_to_its_own_origin():
    asked = []

    def get(url, _limit):
        asked.append(url)
        return File(b"{openapi: 3.0.0, type: object}", url)

    refs = (
        "../pet",
        "http://127.0.0.1:2/pet",
        "//localhost:1/pet",
        "https://127.0.0.1:1/pet",
        "file:///a.yaml",
    )
    root = {"openapi": "3.0.0", "all": [{"$ref": each} for each in refs]}
    document = document_of(root, Origin("http://127.0.0.1:1/docs/api?format=json", get))
    assert document.followed(root["all"][0])["type"] == "object"
    for each in root["all"][1:]:
        with pytest.raises(Unservable, match="another origin"):
            document.followed(each)
    assert asked == ["http://127.0.0.1:1/pet"]


@pytest.mark.parametrize(("limit", "value"), [("MAX_FILES", 1), ("MAX_BYTES", 30)])
def test_the_files_are_bounded_together(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(documents, limit, value)
    document = load(tmp_path, files={"api/a.yaml": "type: string", "api/b.yaml": "type: string"})
    assert document.resolve("a.yaml#") == {"type": "string"}
    with pytest.raises(Unservable, match="past the limit"):
        document.resolve("b.yaml#")


def test_the_bridge_finds_the_files_that_a_document_refers_to(tmp_path):
    files = {
        "api/a/b c.json": '{"$ref":"../d.yml#/x"}',
        "api/d.yml": "$ref: openapi.yaml",
        "api/other.yaml": "",
    }
    load(tmp_path, "a:\n  $ref: a/b%20c.json  # pets", files)
    names = ["openapi.yaml", "a/b c.json", "d.yml"]
    assert files_of(tmp_path / "api/openapi.yaml") == [tmp_path / "api" / each for each in names]


def test_what_calls_need_is_read_ahead_and_the_rest_is_freed(tmp_path):
    pet = "{type: object, items: {$ref: '#'}, discriminator: {propertyName: kind, mapping: {cat: Cat}}}"
    text = "components: {schemas: {Cat: {allOf: [{$ref: pet.yaml}]}, Unused: {type: string}}}"
    document = load(tmp_path, text, {"api/pet.yaml": pet})
    document.keep_only([{"items": {"$ref": "pet.yaml#"}}, {"$ref": "#/missing"}])
    (tmp_path / "api/pet.yaml").unlink()
    cat = document.resolve("pet.yaml#")["discriminator"]["mapping"]["cat"]
    assert document.resolve(cat) == {"allOf": [{"$ref": "pet.yaml#"}]}
    with pytest.raises(Unservable):
        document.resolve("#/components/schemas/Unused")


def test_properties_with_the_names_of_a_discriminators_keys_stay():
    properties = {"propertyName": {"type": "string"}, "mapping": {"type": "object", "required": ["a"]}}
    assert document_of({"a": json.loads(json.dumps(properties))}).root["a"] == properties
