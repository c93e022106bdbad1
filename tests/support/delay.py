"""A relay on loopback that holds each request back, and copies no reply: PORT TARGET SECONDS."""

import contextlib
import fcntl
import os
import socket
import sys
import threading
import time


def requests(client, server, seconds):
    with contextlib.suppress(OSError):
        while data := client.recv(1 << 16):
            time.sleep(seconds)
            server.sendall(data)
        server.shutdown(socket.SHUT_RDWR)


def replies(client, server):
    out, into = os.pipe()
    fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, 1 << 20)
    with client, server, contextlib.suppress(OSError):
        while size := os.splice(server.fileno(), into, 1 << 20):
            while size:
                size -= os.splice(out, client.fileno(), size)
    os.close(out)
    os.close(into)


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=256)
    print("ready", flush=True)
    while True:
        pair = listener.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[2])))
        for end in pair:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=requests, args=(*pair, float(sys.argv[3]))).start()
        threading.Thread(target=replies, args=pair).start()
