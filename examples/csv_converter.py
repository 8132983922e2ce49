"""A converter plug-in for requests.csv. The class name makes its format `request_csv`."""

import csv
from pathlib import Path

from converters.base import BaseConverter


class RequestCsvConverter(BaseConverter):
    def convert_to_traces(self, input_file):
        events = []
        with Path(input_file).open(newline="", encoding="utf-8-sig") as file:
            for row in csv.DictReader(file):
                time_ns = round(float(row["seconds"]) * 1e9)
                keys = [int(key) for key in row["blocks"].split()]
                read = self._create_get_trace(time_ns, keys, input_len=int(row["tokens"]))
                events += [read, self._create_write_trace(time_ns + 1, read["keys"])]
        return events
