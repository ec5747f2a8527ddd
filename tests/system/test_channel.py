import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cwl_cleanup.core.validation import Malformed
from cwl_cleanup.system.channel import Decoder, encode, from_wire, to_wire

messages = st.builds(lambda text: {"type": "warning", "text": text}, st.text()) | st.builds(
    lambda number, grace: {"type": "stop", "id": number, "reason": "why", "grace": grace},
    st.integers(0, 10**6),
    st.none() | st.floats(0, 1e6),
)


@given(st.lists(messages, max_size=5), st.integers(1, 50))
def test_messages_survive_any_split(sent, size):
    stream, decoder = b"".join(map(encode, sent)), Decoder()
    pieces = (stream[at : at + size] for at in range(0, len(stream), size))
    assert [message for piece in pieces for message in decoder.feed(piece)] == sent


@given(st.binary(max_size=60))
def test_noise_in_a_frame_is_refused(body):
    with pytest.raises(Malformed):
        Decoder().feed(len(body).to_bytes(4, "big") + body)


def test_an_absurd_length_is_refused_before_it_is_buffered():
    with pytest.raises(Malformed):
        Decoder().feed(b"\xff\xff\xff\xff")


@given(st.binary())
def test_any_bytes_cross_the_wire(data):
    assert to_wire(from_wire(json.loads(json.dumps(to_wire(data))))).encode("latin-1") == data
