"""`caret-bridge schema`: the shape of every line."""

import argparse
import json

from bridge.cli.output import print_result
from bridge.fronts.stdio.schema import protocol_schema
from bridge.fronts.stdio.typescript import typescript
from bridge.model.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--typescript", action="store_true", help="Print TypeScript types instead")


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    text = typescript() if arguments.typescript else json.dumps(protocol_schema(), indent=2)
    return print_result(text)
