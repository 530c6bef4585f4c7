import gzip

import pytest

from rolloutbench.errors import InputError
from rolloutbench.files.stream import MIB
from rolloutbench.files.text import decode, read_text


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_every_encoding_and_line_end_reads_the_same(encoding, newline):
    assert decode(f"café{newline}5 €{newline}".encode(encoding), "f") == "café\n5 €\n"


def test_utf8_with_one_bad_byte_is_refused_rather_than_garbled():
    with pytest.raises(InputError, match="byte 5 is not valid text"):
        decode("café".encode() + b"\xff", "f")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Сколько?", "cp1251"), ("六加七等于几?", "gbk"), ("6たす7はいくつ?", "shift_jis")],
)
def test_another_script_in_a_legacy_encoding_is_refused_rather_than_garbled(text, encoding):
    with pytest.raises(InputError, match="save the file as UTF-8"):
        decode(f"prompt,answer\n{text},13\n".encode(encoding), "f")


@pytest.mark.parametrize("text", ["Größe", "Ação", "«\xa0été\xa0»\xa0:", "£5 ————— ½", "naïve"])
def test_western_text_in_windows_1252_is_read(text):
    assert decode(text.encode("cp1252"), "f") == text


def test_binary_data_is_refused():
    with pytest.raises(InputError, match="not a text file"):
        decode(b"\x7fELF\0\0\0\0", "f")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_holds_packed_or_not(tmp_path, pack):
    path = tmp_path / "big"
    path.write_bytes(pack(b"a" * MIB))
    assert len(read_text(path, MIB)) == MIB
    path.write_bytes(pack(b"a" * (MIB + 1)))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_text(path, MIB)


def test_a_missing_file_a_folder_and_cut_gzip_are_named(tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"abc" * 100)[:-9])
    for name, message in [("absent", "no such file"), ("", "a folder"), ("cut.gz", "cut short")]:
        with pytest.raises(InputError, match=message):
            read_text(tmp_path / name)
