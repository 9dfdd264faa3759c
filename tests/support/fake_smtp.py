import socketserver
from email import message_from_bytes, policy


class FakeSmtpHandler(socketserver.StreamRequestHandler):
    """A minimal SMTP server. It rejects recipients whose address starts with `gone`."""

    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            command, reply = line.lower(), b"250 ok"
            if command.startswith(b"rcpt to:<gone"):
                reply = b"550 No such mailbox"
            elif command.startswith(b"data"):
                self.wfile.write(b"354 go on\r\n")
                body = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.messages.append(message_from_bytes(body, policy=policy.default))
            self.wfile.write(reply + b"\r\n")
