from nsgate.proxy.frames import frames_of, version_in


def field(number, data):
    size = bytes([len(data)]) if len(data) < 128 else bytes([len(data) & 0x7F | 0x80, len(data) >> 7])
    return bytes([number << 3 | 2]) + size + data


def frame(what, version):
    meta = field(1, b"n" * 200) + field(3, b"ns") + field(6, version)
    event = field(1, what) + field(2, field(1, b"k8s\0" + field(1, b"type") + field(2, field(1, meta))))
    return len(event).to_bytes(4) + event


async def test_frames_are_found_wherever_the_chunks_end():
    sent = [frame(b"ADDED", b"41"), frame(b"BOOKMARK", b"42"), frame(b"ERROR", b"43")]
    data = b"".join(sent)
    for size in (1, 3, 250, len(data)):
        chunks = iter(data[at : at + size] for at in range(0, len(data), size))

        async def read(chunks=chunks):
            return next(chunks, b"")

        assert [each async for frames in frames_of(read) for each in frames] == sent
    assert list(map(version_in, sent)) == ["41", "42", ""]
