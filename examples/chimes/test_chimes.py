from chimes_cache import ShortKeys
from chimes_model import Chimes, ChimesRequest
from chimes_sampler import NoRepeats

from stepgraph.testing import check_model


def test_every_strategy_agrees():
    check_model(Chimes(), [ChimesRequest("Hi.")], cache=ShortKeys(window=28, recent=2), sampler=NoRepeats())
