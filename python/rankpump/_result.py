"""Pickles of results from version 0.1.0 look for their classes under this name."""

from rankpump._results.rank_result import RankResult, Receipt
from rankpump._results.result import Result

__all__ = ["RankResult", "Receipt", "Result"]
