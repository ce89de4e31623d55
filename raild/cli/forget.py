from typing import Annotated

import typer

from raild.cli import terminal
from raild.cli.options import DEFAULT_URL, DaemonConfig, Json, Url
from raild.cli.order import daemon_url, order
from raild.formats.wording import count, hosts


def forget(
    target: Annotated[
        str, typer.Argument(help="NODE, NODE:HCA, SWITCH, SWITCH:PORT, a host list of them, or a held finding's id.")
    ],
    config: DaemonConfig = None,
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """Retire hardware that was removed on purpose. If it returns, raild finds it again."""
    answer = order(daemon_url(url, config), "forget", target)
    if as_json:
        terminal.print_json(answer)
    elif answer["finding"]:
        terminal.say(f"Closed: {answer['finding']['summary']}. It opens again if raild sees the fault.")
    else:
        links = answer["retired"]
        terminal.say(f"Forgot {links[0] if len(links) == 1 else f'{target} and ' + count(len(links), 'link')}.")
        if answer["polled"]:
            advice = "take it out of the configuration and reload, or out of its inventory"
            terminal.say(f"raild still polls {hosts(answer['polled'])}: {advice}.", "yellow")
