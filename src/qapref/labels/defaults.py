"""The default consensus levels of the qualitative agreement (QA) papers, for sentence ratings and for traces."""

DEFAULT_CONSENSUS = 0.6
DEFAULT_TRACE_CONSENSUS = 0.66
