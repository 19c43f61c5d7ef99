"""Options that `record` and `monitor` have in common."""

import click

CONTEXT = {"allow_interspersed_args": False}

job_argument = click.argument("job", nargs=-1, required=True, metavar="-- COMMAND...", type=click.UNPROCESSED)
step_function_option = click.option(
    "--step-function",
    metavar="MODULE:NAME",
    help="Take each call of this function or Class.method for a step, in place of the optimizer's.",
)
stacks_option = click.option(
    "--stacks", is_flag=True, help="Record Python stacks, for modules and source lines. Slows the host."
)
label_option = click.option(
    "--label", "labels", metavar="KEY=VALUE", multiple=True, help="Store this in every trace. Repeatable."
)
