"""Options that are given more than once."""

from collections import Counter

import click


class Command(click.Command):
    """A command that warns when an option is repeated, since click keeps only its last value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            takes_one = isinstance(option, click.Option) and not (
                option.multiple or option.is_flag or option.count
            )
            if takes_one and times > 1 and not ctx.resilient_parsing:
                click.echo(f"{option.opts[0]} is given {times} times, and only the last counts.", err=True)
        return super().parse_args(ctx, args)
