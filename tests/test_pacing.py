import pytest

from raild.daemon.pacing import pause

# The seconds that the last evaluation took, those since, the interval, news, every target tried; and the pause.
CASES = {
    "a small fabric judges news at once": (0.01, 5, 10, True, True, 0.1),
    "a large one first hears the other witnesses": (4, 5, 10, True, True, 1.5),
    "but never for longer than an evaluation takes": (0.4, 5, 10, True, True, 0.4),
    "nor for much of a short interval": (1, 5, 2, True, True, 0.5),
    "without news there is nobody to wait for": (4, 6, 10, False, True, 0.1),
    "the witnesses are heard during the rest": (4, 1, 10, True, True, 3),
    "discovery gets four fifths of the time": (4, 1, 10, True, False, 15),
}


@pytest.mark.parametrize(("took", "rested", "interval", "news", "all_tried", "seconds"), CASES.values(), ids=CASES)
def test_pause(took, rested, interval, news, all_tried, seconds):
    assert pause(took, rested, interval, news=news, all_tried=all_tried) == pytest.approx(seconds)
