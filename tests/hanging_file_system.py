"""The source of a FUSE server, which answers the first request and never another."""

HANGING_FILE_SYSTEM = """
import ctypes, os, struct, sys
fuse = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={fuse},rootmode=40000,user_id=0,group_id=0".encode()
assert ctypes.CDLL(None).mount(b"hangs", sys.argv[1].encode(), b"fuse", 0, options) == 0
while True:
    _, operation, number = struct.unpack_from("IIQ", os.read(fuse, 1 << 21))
    if operation == 26:
        body = struct.pack("IIIIHHI", 7, 22, 0, 0, 0, 0, 4096)
        os.write(fuse, struct.pack("IiQ", 16 + len(body), 0, number) + body)
        print("mounted", flush=True)
"""
