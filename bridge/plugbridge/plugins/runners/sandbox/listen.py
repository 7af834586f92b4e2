"""The first program in every sandbox: listen.py FD HOST:PORT... -- COMMAND...

It listens on the sandbox's loopback, hands the listening sockets to the bridge, and becomes the command. So
the bridge itself serves as the sandbox's proxy, and no relay stays in memory.
"""

import os
import signal
import socket
import sys

# A variable with this prefix reaches the command without it, unless the command has that one already.
FOR_THE_COMMAND = "PLUGBRIDGE_DEFAULT_"


def main(arguments: list[str]) -> None:
    end = arguments.index("--")
    with socket.socket(fileno=int(arguments[0])) as bridge:
        listeners, is_ready = [], True
        for address in arguments[1:end]:
            host, _, port = address.rpartition(":")
            try:
                listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
            except OSError:
                break  # The machine has no IPv6, and those addresses come last.
            listeners.append(listener)
            try:
                listener.bind((host.strip("[]"), int(port)))
                listener.listen()
            except OSError:
                is_ready = False  # The port is below 1024, which only the bridge can bind.
        socket.send_fds(bridge, [b"."], [each.fileno() for each in listeners])
        if not is_ready:
            bridge.recv(1)  # The bridge closes its end when it has bound them.
    # Python ignores these two, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    command = arguments[end + 1 :]
    defaults = {
        name.removeprefix(FOR_THE_COMMAND): os.environ.pop(name)
        for name in list(os.environ)
        if name.startswith(FOR_THE_COMMAND)
    }
    try:
        os.execvpe(command[0], command, defaults | os.environ)
    except OSError as error:
        print(f"cannot run {command[0]} in the sandbox: {error.strerror}", file=sys.stderr)
        sys.exit(127)  # As a shell does. Any other code could be the plugin's own.


if __name__ == "__main__":
    main(sys.argv[1:])
