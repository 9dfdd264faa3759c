"""The licences that a study can give its own labels."""

from collections.abc import Iterable
from typing import NamedTuple


class Licence(NamedTuple):
    name: str
    url: str


# By the Hub's identifier.
LICENCES = {
    "cc-by-4.0": Licence("CC BY 4.0", "https://creativecommons.org/licenses/by/4.0/"),
    "cc-by-sa-4.0": Licence("CC BY-SA 4.0", "https://creativecommons.org/licenses/by-sa/4.0/"),
    "cc-by-nc-4.0": Licence("CC BY-NC 4.0", "https://creativecommons.org/licenses/by-nc/4.0/"),
    "cc0-1.0": Licence("CC0 1.0", "https://creativecommons.org/publicdomain/zero/1.0/"),
    "mit": Licence("MIT", "https://opensource.org/license/mit"),
    "apache-2.0": Licence("Apache 2.0", "https://www.apache.org/licenses/LICENSE-2.0"),
}


def resolve_dataset_licence(label_licence: str, text_licences: Iterable[str]) -> str:
    """Return `label_licence` if all `text_licences` equal it, else "": it cannot cover a third party's text."""
    return label_licence if all("-".join(name.casefold().split()) == label_licence for name in text_licences) else ""
