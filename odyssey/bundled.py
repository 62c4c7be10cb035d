"""Where the bundled studies and the data catalogue are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries them inside the package; a checkout keeps them beside it.
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

STUDIES = _ROOT / "studies"
CATALOGUE = _ROOT / "data" / "catalogue.toml"
SPLIT_LISTS = _ROOT / "data" / "splits.toml"
