# SPDX-License-Identifier: BSD-3-Clause
"""The manual's links."""

import re

from runner.build import SOURCE


def anchors_of(page):
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in re.findall(r"^#+ (.*)$", page.read_text(), re.M)}


def links_lead_somewhere(log):
    pages = [*SOURCE.glob("*.md"), *SOURCE.glob("docs/**/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())]
    assert links
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{page} links to {link}"


def cases(build):
    yield "manual/links_lead_somewhere", links_lead_somewhere
