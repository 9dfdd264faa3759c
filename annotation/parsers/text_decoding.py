"""Decoding a text file strictly. An 8-bit file does not show its encoding, so none is guessed."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from io import IncrementalNewlineDecoder
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import webencodings

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from annotation.parsers.tables import MAX_ROW_LENGTH, enforce_row_length_limit

# The choices of the upload page. Commands and the API take any name.
COMMON_ENCODINGS = {
    "windows-1252": "Western European, Windows (Windows-1252, Latin-1)",
    "mac-roman": "Western European, Mac (Mac Roman)",
    "windows-1250": "Central European (Windows-1250)",
    "windows-1251": "Cyrillic (Windows-1251)",
    "windows-1253": "Greek (Windows-1253)",
    "windows-1254": "Turkish (Windows-1254)",
    "windows-1255": "Hebrew (Windows-1255)",
    "windows-1256": "Arabic (Windows-1256)",
    "gb18030": "Simplified Chinese (GB 18030, GBK)",
    "big5": "Traditional Chinese (Big5)",
    "cp932": "Japanese (Shift JIS)",
    "cp949": "Korean (EUC-KR)",
    "utf-16-le": "UTF-16 without a byte-order mark",
}
_CHUNK_SIZE = 2**20
# A file that is called Latin-1 is in its superset Windows-1252, and UTF-16 is little-endian, as browsers assume.
_CODEC_REPLACEMENTS = {"iso8859-1": "cp1252", "utf-16": "utf-16-le"}
_NON_FILE_CODECS = ("idna", "punycode", "raw-unicode-escape", "unicode-escape")
_ENCODING_ADVICE = "Save it as UTF-8, or name its encoding with --encoding, such as windows-1252 or mac-roman."


class EncodingError(InvalidInputError):
    pass


@dataclass
class DecodedText:
    """A file's text, in a temporary file."""

    file: IO[str]
    line_end_count: int = 0

    def rewind(self) -> IO[str]:
        self.file.seek(0)
        return self.file

    def iter_chunks(self) -> Iterator[str]:
        return iter(partial(self.rewind().read, _CHUNK_SIZE), "")

    def count_characters(self, characters: str) -> int:
        return sum(chunk.count(character) for chunk in self.iter_chunks() for character in characters)

    def find_first_character(self) -> str:
        """Return the first character that is not white space, or ""."""
        return next(filter(None, map(str.lstrip, self.iter_chunks())), "")[:1]

    def iter_lines(self) -> Iterator[str]:
        for line_number, line in enumerate(iter(partial(self.rewind().readline, MAX_ROW_LENGTH + 1), ""), 1):
            if len(line) > MAX_ROW_LENGTH:
                enforce_row_length_limit(len(line), f"Line {line_number:,}")
            yield line


@contextmanager
def decode_text_file(path: Path, encoding: str | None) -> Iterator[DecodedText]:
    """Decode `path` as its byte-order mark says, or else as `encoding`, which defaults to UTF-8."""
    decoder = webencodings.IncrementalDecoder(_find_encoding(encoding or "utf-8"), errors="strict")
    newline_decoder = IncrementalNewlineDecoder(None, translate=True)
    with path.open("rb") as source, TemporaryFile("w+", encoding="utf-8", errors="surrogatepass", newline="") as file:
        text = DecodedText(file)
        try:
            for content in chain(iter(partial(source.read, _CHUNK_SIZE), b""), [b""]):
                file.write(chunk := decoder.decode(content, final=not content))
                text.line_end_count += newline_decoder.decode(chunk).count("\n")
        except UnicodeDecodeError as error:
            preceding_text = error.object[: error.start].decode(error.encoding, "replace")
            line_number = text.line_end_count + newline_decoder.decode(preceding_text, final=True).count("\n") + 1
            source.seek(0)
            # A byte-order mark overrides `encoding`.
            has_mark = source.read(3).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            name = encoding if encoding and not has_mark else error.encoding.upper()
            advice = "Correct that line, or save the file again as UTF-8." if has_mark else _ENCODING_ADVICE
            raise EncodingError(
                f"{path.name} is not {name} text: line {line_number} has the byte 0x{error.object[error.start]:02X}. "
                + advice
            ) from None
        # UTF-16 without a byte-order mark, and UTF-32, can decode without an error.
        if "\0" in text.rewind().read(2):
            advice = "Save it as UTF-8, or name its encoding with --encoding, such as utf-16-le."
            raise EncodingError(f"{path.name} is not {encoding or 'UTF-8'} text: line 1 has the byte 0x00. {advice}")
        yield text


def _find_encoding(name: str) -> webencodings.Encoding:
    try:
        # Unlike `codecs.lookup`, `encode` rejects codecs such as zlib.
        "a".encode(name)
        if (codec := codecs.lookup(name)).name in _NON_FILE_CODECS:
            raise LookupError
    except LookupError, ValueError:
        raise InvalidInputError(
            f"There is no encoding {format_quoted(name)}. Common ones are {', '.join(COMMON_ENCODINGS)}."
        ) from None
    return webencodings.Encoding(name, codecs.lookup(_CODEC_REPLACEMENTS.get(codec.name, codec.name)))
