"""Builds orders, takes them through JSON and back, and groups them by customer."""

import json
import sys
from collections import defaultdict
from dataclasses import dataclass


@dataclass
class Order:
    customer: str
    items: list[tuple[str, int]]


def make_order(number: int) -> Order:
    items = [(f"item-{number * k % 997}", number * k) for k in range(1, 2 + number % 6)]
    return Order(f"customer-{number * 7919 % 5003}", items)


def main(scale: int) -> None:
    orders = [make_order(number) for number in range(24_000 * scale)]
    text = json.dumps([vars(order) for order in orders])
    bought: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for order in json.loads(text):
        bought[order["customer"]].update(order["items"])
    lines = sorted(
        f"{customer} {item.upper()} {price}"
        for customer, items in bought.items()
        for item, price in items.items()
    )
    print(len(text), len(lines), lines[len(lines) // 2])


main(int(sys.argv[1]))
