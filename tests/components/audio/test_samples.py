import numpy as np
from hypothesis import given, strategies as st

from stepgraph.components.audio.samples import GrowingSound


@given(st.lists(st.integers(1, 50), min_size=1, max_size=9), st.integers(0, 99), st.sampled_from([(), (2,)]))
def test_a_growing_sound_is_its_parts_in_order_whatever_room_it_began_with(lengths, room, channels):
    chance = np.random.default_rng(0)
    parts = [chance.random((2 * length, *channels), np.float32)[::2] for length in lengths]
    sound = GrowingSound(parts[0], room)
    for part in parts[1:]:
        sound.add(part)
    np.testing.assert_array_equal(sound.finish(), np.concatenate(parts), strict=True)
