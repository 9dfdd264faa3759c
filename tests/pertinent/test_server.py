import threading
import time

import httpx2
from waitress import wasyncore
from waitress.server import create_server

from pertinent import server


def test_channel_streams_past_the_high_watermark_without_a_loop_timeout():
    chunks = [bytes([index]) * 2**18 for index in range(64)]

    def stream_chunks(environ, start_response):
        start_response("200 OK", [])
        return iter(chunks)

    channels = {}
    # A missed wakeup would wait for the loop's timeout, which is longer than the client's.
    http_server = create_server(
        stream_chunks, channels, host="127.0.0.1", port=0, outbuf_high_watermark=2**19, asyncore_loop_timeout=60
    )
    http_server.channel_class = server._Channel
    thread = threading.Thread(target=http_server.run, daemon=True)
    thread.start()
    try:
        with httpx2.stream("GET", f"http://127.0.0.1:{http_server.effective_port}/", trust_env=False) as response:
            time.sleep(0.2)  # The socket's buffer fills.
            assert response.read() == b"".join(chunks)
    finally:
        http_server.task_dispatcher.shutdown()
        http_server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
        thread.join(5)
