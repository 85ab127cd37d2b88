"""Reads a report back, as a browser or a spreadsheet would."""

import base64
import csv
from html.parser import HTMLParser
from xml.etree import ElementTree


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources, self.links, self.figures = set(), [], [], [], {}
        self.feed(path.read_text(encoding="utf-8"))

    @property
    def text(self):
        return " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        self.sources += [attributes["src"]] if "src" in attributes else []
        self.links += [attributes["href"]] if tag == "a" else []
        if tag == "img":
            self.figures[attributes["alt"]] = read_figure_texts(decode_data_url(attributes["src"]))

    def handle_data(self, data):
        self.texts.append(data)


def decode_data_url(data_url):
    return base64.b64decode(data_url.partition(",")[2])


def read_figure_texts(svg):
    texts = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return [text.text for text in texts]


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_column(path, name):
    return [float(row[name]) for row in read_csv(path)]
