"""Learning to rank speech by emotion from listeners' ratings. The names in docs/api.md are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qapref.api.corpus import RatedCorpus as RatedCorpus
    from qapref.api.corpus import read_corpus as read_corpus
    from qapref.api.pairs import make_pairs as make_pairs
    from qapref.api.significance import speaker_test as speaker_test
    from qapref.errors import QaprefError as QaprefError
    from qapref.evaluation.ranking_metrics import kendall_tau as kendall_tau
    from qapref.evaluation.ranking_metrics import local_tau as local_tau
    from qapref.evaluation.ranking_metrics import precision_at as precision_at
    from qapref.labels.pairs import Pairs as Pairs
    from qapref.ranker.inference import Ranker as Ranker
    from qapref.training.losses import ccc_loss as ccc_loss
    from qapref.training.losses import mse_loss as mse_loss
    from qapref.training.losses import rankmargin_loss as rankmargin_loss
    from qapref.training.losses import ranknet_loss as ranknet_loss
    from qapref.training.samplers import BlockSampler as BlockSampler
    from qapref.training.samplers import PairSampler as PairSampler

_EXPORTS_BY_MODULE = {
    "api.corpus": ["RatedCorpus", "read_corpus"],
    "api.significance": ["speaker_test"],
    "errors": ["QaprefError"],
    "evaluation.ranking_metrics": ["kendall_tau", "local_tau", "precision_at"],
    "labels.pairs": ["Pairs"],
    "api.pairs": ["make_pairs"],
    "ranker.inference": ["Ranker"],
    "training.losses": ["ccc_loss", "mse_loss", "rankmargin_loss", "ranknet_loss"],
    "training.samplers": ["BlockSampler", "PairSampler"],
}
_MODULE_BY_EXPORT = {name: module for module, names in _EXPORTS_BY_MODULE.items() for name in names}


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module 'qapref' has no attribute {name!r}")
    return getattr(import_module(f"qapref.{_MODULE_BY_EXPORT[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_BY_EXPORT)
