"""Lists of stops, matrices and fleets as dispatchers keep them."""

import contextlib
import csv
import datetime
import io
import json
import math
import shlex
import zipfile
from xml.sax.saxutils import escape

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.base.errors import UsageError
from relive.domains.routing import Vehicle

MATRIX = ",Depot,Mill,Quay\nDepot,0,12,25\nMill,15,0,11\nQuay,24,13,0\n"
RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
LENGTHS = [[0, 12, 25], [15, 0, 11], [24, 13, 0]]
SOLOMON = """FEN3

VEHICLE
NUMBER     CAPACITY
   2          10

CUSTOMER
CUST NO.  XCOORD.   YCOORD.    DEMAND   READY TIME  DUE DATE   SERVICE TIME

    0       10        10          0          0        200          0
    1       11        12          4         60        120         10
"""
VRPLIB = """TYPE: MDVRPTW
DIMENSION: 3
VEHICLES: 2
VEHICLES_MAX_DURATION: 50
SERVICE_TIME: 5
EDGE_WEIGHT_TYPE: EUC_2D
NODE_COORD_SECTION
1 0 0
2 9 0
3 1 1
DEMAND_SECTION
1 0 0
2 0 0
3 4 2
TIME_WINDOW_SECTION
1 0 99
2 0 99
3 10 20
CAPACITY_SECTION
1 5 3
2 8 1
VEHICLES_DEPOT_SECTION
1 2
2 1
DEPOT_SECTION
1
2
"""


def with_columns(headings, *rows):
    """A depot and a stop for each further row, with these cells after the name and the place."""
    lines = [f"{'Depot' if at == 0 else f'S{at}'};{at};0;{row}" for at, row in enumerate(rows)]
    return "\n".join([f"name;x;y;{headings}", *lines])


def points(*properties):
    features = [
        {"geometry": {"type": "Point", "coordinates": [8 + at / 10, 50]}, "properties": cells}
        for at, cells in enumerate(properties)
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


def workbook(**sheets):
    """The least that makes an .xlsx file, with times stored as a spreadsheet stores them."""

    def cell(value):
        if isinstance(value, datetime.time):
            return f'<c s="1"><v>{(value.hour + value.minute / 60) / 24}</v></c>'
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    def relations(*targets):
        kind = RELATIONS
        each = (f'<Relationship Id="{t}" Type="{kind}/{k}" Target="{t}.xml"/>' for k, t in targets)
        return f"<Relationships>{''.join(each)}</Relationships>"

    names = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    parts = {
        "_rels/.rels": relations(("officeDocument", "xl/workbook")),
        "xl/workbook.xml": f'<workbook xmlns:r="{RELATIONS}"><sheets>{names}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": relations(*(("worksheet", name) for name in sheets)),
        "xl/styles.xml": '<styleSheet><cellXfs><xf/><xf numFmtId="20"/></cellXfs></styleSheet>',
    }
    for name, rows in sheets.items():
        data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        parts[f"xl/{name}.xml"] = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return content.getvalue()


@pytest.mark.parametrize(
    ("headings", "depot", "stop"),
    [
        ("from;to", ";", "09:00;13:30"),
        ("End;Start", ";", "13:30:00;9:00:00"),
        ("Zeit A;Zeit B", ";", "9:00 AM;1:30 p.m."),
        ("open;close", ";", "9;13,5"),
        ("not before;not after", "-;-", "9.00;13.30"),
        ("TW_start;TW_end", ";", "0900;1330"),
        ("ready (min);due (min)", ";", "540;810"),
        ("earliest;latest", ";", "2026-03-02T09:00;2026-03-02 13:30:00"),
        ("Time window", "any", "09:00-13:30"),
        ("Lieferzeit", "", "9h00 \N{EN DASH} 13h30"),
        ("opening hours", "", "9 to 1:30pm"),
    ],
)
def test_windows_are_found_by_heading_or_by_their_cells(read, headings, depot, stop):
    windows = read(with_columns(headings, depot, stop)).windows
    assert windows.tolist() == [[0, math.inf], [540, 810]]


def test_windows_with_one_end_and_times_of_service(read):
    rows = ";", "before 10:00;0:15", "after 2pm;1h30", "1-5pm;7", "22:00-00:00;"
    problem = read(with_columns("slot;Service time", *rows), service="5 min", shift="8")
    assert problem.windows[1:].tolist() == [[0, 600], [840, math.inf], [780, 1020], [1320, 1440]]
    assert (problem.service.tolist(), problem.shift) == ([0, 15, 90, 7, 5], 480)


@pytest.mark.parametrize(
    ("headings", "stop", "message"),
    [
        ("Termin", "09:30", r"'Termin' \(row 3: '09:30'\) looks like a time"),
        ("from;to;break", "08:00;16:00;12:00", "'break'"),
        ("window;lunch", "8-16;12:00-13:00", "'window' and 'lunch' both give the window"),
        ("window", "8-12, 14-18", "Row 3.*not one window"),
        ("window", "22:00-02:00", "closes before it opens"),
        ("from;to", "800;1230", "could be minutes or a time of day"),
        ("from;to", "28800;61200", "seconds or minutes"),
        ("from;to", "0.375;0.5", "parts of a day"),
        ("from;to", "2026-03-02 09:00;2026-03-03 10:00", "another day"),
        ("from;to", "8.3;9.15", "in two ways"),
        ("window", "2-9", "in two ways"),
        ("service", "600", r"600 minutes.*\(s\)"),
        ("service (min)", "7:30", r"\(mm:ss\)"),
        ("from;to", "20310304T0800;20310304T1200", "or a time"),
        ("mrożone", "tak", "a flag"),
        ("frozen", "*", "a flag"),
        ("clearance", "< 3.5 m", "a quantity"),
        ("notes", "vor 10 Uhr", "a time in a note"),
        ("pickup", "4", "not supported"),
        ("time", "4", "service="),
        ("gekühlt", "ja", "a flag"),
        ("max height", "3,2", "a quantity"),
        ("max weight (t)", "7,5", "a quantity"),
        ("Paletten", "1", "a quantity"),
        ("volume", "1", "a quantity"),
        ("notes", "before 9am please", "a time in a note"),
        ("order date", "2031-02-24", "a time"),
        ("Frist", "1930420800", "a quantity"),
        ("type", "Pickup", "a pickup"),
        ("Termin", "#N/A", "an error"),
        ("from;to", "08:00;#N/A", "an error"),
    ],
)
def test_what_may_be_a_constraint_is_never_passed_over(read, headings, stop, message):
    text = with_columns(headings, "", stop)
    with pytest.raises(UsageError, match=message):
        read(text)
    assert not read(text, ignore=headings.split(";")).has_fleet


def pasted(error):
    """The options in the flag that ends a message's first line."""
    _, flag, rest = str(error.value).splitlines()[0].rpartition("--ignore")
    assert flag
    return {"ignore": shlex.split(rest)}


def test_columns_are_named_by_flags_and_reported(read):
    text = with_columns("qty;weight;Termin;driver's notes", "0;0;;", "2;400;09:30;call by 08:00")
    options = {"capacity": 1000, "columns": {"closes": "termin"}}
    with pytest.raises(UsageError, match=r"'qty' .* a quantity; .* a time in a note") as error:
        read(text, **options)
    problem = read(text, **options, **pasted(error))
    assert (problem.demands[1], problem.windows[1, 1]) == (400, 570)
    assert problem.notes[0] == (
        "Columns: name = 'name', x = 'x', y = 'y', demand = 'weight', closes = 'Termin'. "
        "Passed over: 'qty', \"driver's notes\"."
    )
    ignore = ["Termin", "weight", "driver's notes"]
    assert read(text, capacity=10, ignore=ignore).demands[1] == 2


def test_names_addresses_and_numbers_of_orders_ride_along(read):
    headings = "Order No;Auftrag;phone;Mobil;ZIP;customer;street;house;Kundennummer;notes"
    rows = [
        f"{7 * n};{10041 + n};555 123 456{n};4917055{n}1234;0{n}456;{n};Quay {n};{n};{n};gate 4"
        for n in range(3)
    ]
    assert list(read(with_columns(headings, *rows)).columns)[3:] == headings.split(";")


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("unit", "kg kg t"),
        ("axle", "12000 18000 26000"),
        ("tail lift no", "0 1 0"),
        ("vehicle", "Van Van Truck"),
        ("day", "Mon Mon Tue"),
    ],
)
def test_a_column_may_be_a_constraint_by_its_variety(read, heading, cells):
    with pytest.raises(UsageError, match=f"--ignore .?{heading}"):
        read(with_columns(heading, *cells.split()))


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("CP", "75001|92100|93200"),
        ("shipment", "700123|700456|700999"),
        ("contact", "(415) 555 1234|415 555 9876|"),
        ("apt", "|4|12"),
        ("address", "1 Main St|12 Mill Ln, 3511 AB|7a Quay"),
        ("size", "S|M|L"),
    ],
)
def test_codes_ride_along_under_other_headings(read, heading, cells):
    assert read(with_columns(heading, *cells.split("|"))).columns[heading] == cells.split("|")


def test_one_date_for_all_stops_is_no_constraint(read):
    assert not read(with_columns("date", *["2031-02-24"] * 3)).has_fleet


def test_degrees_with_hemispheres_and_decimal_commas(read):
    text = "lat;lon;demand\n52,091° S;W 5,121;0\n-52,1;5,2 w;1.250\n52,2 S;-5,3;800\n"
    problem = read(text, capacity=2000)
    assert problem.points.tolist() == [[-52.091, -5.121], [-52.1, -5.2], [-52.2, -5.3]]
    assert (
        read("lat;lon;demand\n52,091;5,121;0\n52,101;5,122;1.250\n", capacity=2000).demands[1]
        == 1250
    )
    with pytest.raises(UsageError, match=r"'52,2 E', which is not a plain number of degrees"):
        read(text.replace("52,2 S", "52,2 E"), capacity=2000)


def test_a_fleets_hours_follow_the_dates_of_the_stops(read, beside):
    stops = with_columns("from;to", "2031-02-24 19:00;2031-02-25 04:00", ";")
    for hours, expected in ("20:00,03:00", [20, 27]), ("2031-02-25 01:00,03:00", [25, 27]):
        van = read(stops, fleet=beside(f"name,from,to\nVan,{hours}\n")).kinds[0]
        assert [time / 60 for time in van.hours] == expected


def test_weight_and_volume(read):
    text = with_columns("Weight (kg);Load (m³)", ";", "400 kg;1,5", "1,2 t;500 l")
    problem = read(text, capacity=2000, volume_capacity=4)
    assert (problem.demands.tolist(), problem.volumes.tolist()) == ([0, 400, 1200], [0, 1.5, 0.5])
    with pytest.raises(UsageError, match="--volume-capacity"):
        read(text, capacity=2000)


@pytest.mark.parametrize(
    ("other", "decimal", "expected"),
    [("800", None, None), ("800", "comma", 1250), ("0.5", None, 1.25), ("2,5", None, 1250)],
)
def test_thousands_are_told_from_decimals(read, other, decimal, expected):
    text = with_columns("demand", "0", "1.250", other)
    refused = pytest.raises(UsageError, match=r"Row 3.*1\.250.*--decimal")
    with contextlib.nullcontext() if expected else refused:
        assert read(text, capacity=2000, decimal=decimal).demands[1] == expected


@pytest.mark.parametrize(
    ("headings", "depot", "stop"),
    [
        ("from;to", "2031-02-24 19:00;2031-02-25 04:00", "2031-02-24 23:00;2031-02-25 01:00"),
        ("from;to", "03/04/2031 19:00;04/04/2031 04:00", "03/04/2031 11:00 PM;01:00"),
        ("from;to", "3/4/31 19:00;3/5/31 04:00", "23:00;3/5/31 1:00"),
        (
            "from;to",
            "2031-02-24T19:00+01:00;2031-02-25T03:00Z",
            "2031-02-24T22:00Z;2031-02-25T00:00Z",
        ),
        ("window", "24.02.2031 19:00 - 25.02.2031 04:00", "Mon 2031-02-24 23:00-01:00"),
        ("from;to", "2031-02-24 19.00;2031-02-25 4h", "2031-02-24 23.00;2031-02-25 01.00"),
        (
            "from;to",
            "2031-02-24T19:00-05:00;2031-02-25T04:00-05:00",
            "2031-02-24 22:00:00-06:00;2031-02-25 01:00:00-05:00",
        ),
        ("from;to", "47903.791667;47904.166667", "47903.958333;47904.041667"),
        ("tw_start;tw_end", "1929726000;1929758400", "1929740400;1929747600"),
        ("READYTIME;DUEDATE", "1929726000000;1929758400000", "1929740400000;1929747600000"),
    ],
)
def test_a_night_shift_with_dates_or_unix_times(read, headings, depot, stop):
    problem = read(with_columns(headings, depot, stop))
    assert (problem.windows / 60).tolist() == [[19, 28], [23, 25]]
    assert problem.time(problem.windows[1, 0]) == "23:00"


def test_a_night_shift_with_its_dates_in_a_column_of_their_own(read):
    rows = "24.02.2031;19:00;04:00", "25.02.2031;01:00;02:00", "24.02.2031;;23:00"
    problem = read(with_columns("Delivery date;from;to", *rows))
    assert (problem.windows / 60).tolist() == [[19, 28], [25, 26], [0, 23]]


def test_a_date_alone_is_the_whole_day_or_the_midnight_of_a_shift(read):
    night = "2031-02-24 19:00;2031-02-25 04:00", "2031-02-24 22:00;2031-02-25"
    assert read(with_columns("from;to", *night)).windows[1].tolist() == [22 * 60, 24 * 60]
    day = "2031-02-24 07:00;2031-02-24 18:00", "2031-02-24;2031-02-24"
    assert read(with_columns("from;to", *day)).windows[1].tolist() == [0, 24 * 60]


def test_service_beside_unix_times_is_not_taken_for_minutes(read):
    def text(*service):
        return with_columns("tw_start;tw_end;service", *(f"0;1929758400;{s}" for s in service))

    assert read(text(0, 300)).service[1] == read(text(0, 5)).service[1] == 5
    with pytest.raises(UsageError, match=r"\(s\) or \(min\)"):
        read(text(0, 60))


@pytest.fixture
def beside(tmp_path):
    def write(text, name="side.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_the_fleet_is_converted_to_the_units_of_the_stops(read, beside):
    stops = "name,lat,lon,pallets,weight (kg)\nDepot,50,8,,\nMill,50.1,8,2,400\n"
    fleet = beside("name,payload (t),pallets,range (mi),cost per mile\nVan,1.5,6,100,2\n")
    problem = read(stops, fleet=fleet)
    van = problem.kinds[0]
    assert (van.capacity, van.volume_capacity, problem.volumes[1]) == (1500, 6, 2)
    assert (van.max_distance, van.distance_cost) == pytest.approx((160.9344, 2 / 1.609344))
    per_100 = read(stops, fleet=beside("pallets,payload,cost per 100 km\n6,900,30\n"))
    assert per_100.kinds[0].distance_cost == pytest.approx(0.3)
    with pytest.raises(UsageError, match="ton cannot be converted to kg"):
        read(stops, fleet=beside("pallets,payload (tons)\n6,900\n"))
    with pytest.raises(UsageError, match=r"in mass, and the stops' 'pallets' in pallets"):
        read(stops, fleet=beside("name,payload\nVan,900\n"), ignore="weight (kg)")


@pytest.mark.parametrize(
    "heading", ["max stops", "vehicle height", "cost per hour", "gross weight", "speed"]
)
def test_a_fleets_columns_are_accounted_for(read, beside, heading):
    fleet = beside(f"name,plate,capacity,{heading}\nVan,AB 12,9,3\n")
    with pytest.raises(UsageError, match=heading) as error:
        read(with_columns("demand", 0, 1), fleet=fleet)
    problem = read(with_columns("demand", 0, 1), fleet=fleet, **pasted(error))
    assert problem.kinds == [Vehicle(name="Van", capacity=9, depot=0)]


def test_a_fleets_columns_can_be_named(read, beside):
    fleet = beside("Fahrzeug;Anzahl;Nutzlast\nVan;2;9\n")
    columns = {"name": "Fahrzeug", "count": "Anzahl", "capacity": "Nutzlast"}
    problem = read(with_columns("demand", 0, 1), fleet=fleet, columns=columns)
    assert problem.kinds == [Vehicle(name="Van", count=2, capacity=9, depot=0)]


def test_stops_with_depots_of_their_own_are_refused(read, beside):
    text = with_columns("type;depot", "depot;", "depot;", "shop;Depot", "shop;S1")
    fleet = beside("name,depot\nVan,S1\n")
    with pytest.raises(UsageError, match="tie stops to depots") as error:
        read(text, fleet=fleet)
    assert read(text, fleet=fleet, **pasted(error)).kinds == [Vehicle(name="Van", depot=1)]


def test_the_name_is_the_column_that_tells_stops_apart(read):
    text = "City,Firma,x,y\nCorvale,Yard,0,0\nCorvale,Books,1,0\nDunmere,Cafe,2,0\n"
    assert read(text).names == ["Yard", "Books", "Cafe"]
    assert read(text, start="dunmere").start == 2


@pytest.mark.parametrize(
    ("text", "depots"),
    [
        ("name,type,x,y\nA,shop,0,0\nB,Depot,1,0\nC,depot,2,0\n", [1, 2]),
        ("name,kind,x,y\nA,shop,0,0\nB,warehouse,1,0\nC,hub,2,0\n", [1, 2]),
        ("name,is_depot,x,y\nA,no,0,0\nB,yes,1,0\nC,yes,2,0\n", [1, 2]),
        ("name,x,y\nDepot North,0,0\nHome Depot,1,0\nDepot 2,2,0\n", [0, 2]),
        ("name,x,y\nDepot,0,0\nB,1,0\nDepot,0,0\n", [0]),
    ],
)
def test_depots(read, text, depots):
    assert read(text).depots == depots
    assert read(text, depot=["2", 0]).depots == [1, 0]


def test_what_may_be_a_depot_is_not_visited_unasked(read):
    text = "name,x,y,demand\nEast Warehouse,0,0,\nWest Warehouse,9,0,0\nHome Depot,1,0,3\n"
    assert read(text, capacity=5).depots == [0, 1]
    text = text.replace("Warehouse", "Lager")
    with pytest.raises(UsageError, match=r"'West Lager'.*nothing to.*--depot 'East Lager'"):
        read(text, capacity=5)
    assert read(text, capacity=5, depot="East Lager").depots == [0]
    with pytest.raises(UsageError, match=r"'North Depot'.*may be a depot"):
        read("name,x,y\nMill,0,0\nNorth Depot,1,0\n")


def test_numbers_that_only_resemble_times_are_passed_over(read):
    problem = read(with_columns("house;from", "1-3;1001", "9-12;1002", "7;1003"))
    assert problem.notes[0].endswith("Passed over: 'house', 'from'.")


def test_each_depot_may_list_its_vehicles(read):
    text = "name,x,y,demand,capacity,vehicles\nDepot A,0,0,,5,2\nDepot B,9,0,,8,1\nC,1,0,3,,\n"
    expected = [Vehicle(depot=0, capacity=5, count=2), Vehicle(depot=1, capacity=8)]
    assert read(text).kinds == expected


def test_suspect_coordinates_are_refused(read):
    town = "name,lat,lon\nA,50.1,8.1\nB,50.2,8.3\nC,50.3,8.2\n"
    assert "cover 14.2 km by 22.2 km: latitude 50.10 N to 50.30 N" in read(town).notes[1]
    with pytest.raises(UsageError, match=r"Row 5 \('D'\): 0, 0 is in the Atlantic"):
        read(town + "D,0,0")
    with pytest.raises(UsageError, match="latitude and longitude were swapped"):
        read(town + "D,8.2,50.2")
    assert len(read(town + "D,8.2,50.2", allow_far=True)) == 4
    degrees = "X,Y\n20.311,64.243\n20.256,64.168\n20.522,64.017\n"
    with pytest.raises(UsageError, match=r"look like degrees.*--columns x=X y=Y"):
        read(degrees)
    assert read(degrees, columns={"x": "X", "y": "Y"}).unit == ""
    assert read(degrees, columns={"longitude": "X", "latitude": "Y"}).points[0, 0] == 64.243


def test_other_code_pages_are_asked_for(read):
    text = "name;x;y\nPřerov;0;0\n".encode("cp1250")
    assert "--encoding" in read(text).notes[1]
    assert read(text, encoding="windows-1250").names == ["Přerov"]


@pytest.mark.parametrize(
    "text",
    [
        MATRIX,
        "Road km\n\n" + MATRIX.replace(",", ";").replace(";0", ";-").replace("12", "12,0"),
        "from/to,QUAY,Depot,Mill\nDepot,25,,12\nMill,11,15,\nQuay,,24,13\n",
        "name,x,y,Depot,Mill,Quay\nDepot,0,0,0,12,25\nMill,1,0,15,0,11\nQuay,2,0,24,13,0\n",
    ],
)
def test_a_matrix_goes_by_its_labels(read, text):
    problem = read(text)
    assert (problem.matrix.tolist(), problem.names) == (LENGTHS, ["Depot", "Mill", "Quay"])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0,12,25\n15,0,11\n24,13,0\n", None),
        ("0;12,0;25\n15;0;11\n24;13;0\n", None),
        ("0.00e+00 1.20e+01 2.50e+01\n1.50e+01 0.00e+00 11\n24 13 0\n", None),
        ("0,1,2\n0,12,25\n15,0,11\n24,13,0\n", ["0", "1", "2"]),
        (",0,1,2\n0,0,12,25\n1,15,0,11\n2,24,13,0\n", ["0", "1", "2"]),
        ("Road km\n0,12,25\n15,0,11\n24,13,0\n", None),
        ("Yard,0,12,25\nMill,15,0,11\nQuay,24,13,0\n", ["Yard", "Mill", "Quay"]),
        (",0,1,2\nYard,0,12,25\nMill,15,0,11\nQuay,24,13,0\n", ["Yard", "Mill", "Quay"]),
        ("Road km\nYard,Mill,Quay\n,12,25\n15,,11\n24,13,\n", ["Yard", "Mill", "Quay"]),
    ],
)
def test_a_square_matrix_needs_no_names(read, beside, text, names):
    problem = read(text)
    assert (problem.matrix.tolist(), problem.names) == (LENGTHS, names)
    assert read("name\nYard\nMill\nQuay\n", distances=beside(text)).matrix.tolist() == LENGTHS


def test_a_matrix_beside_the_stops_is_matched_by_names_and_not_by_loads(read, beside):
    ways = beside("id,1,2,3\n1,0,12,25\n2,15,0,11\n3,24,13,0\n")
    assert read("id,x,y\n2.0,0,0\n1.0,1,0\n", distances=ways).matrix[0, 1] == 15
    with pytest.raises(UsageError, match="lacks"):
        read("name,x,y\nA,2,3\nB,1,3\n", distances=ways)
    with pytest.raises(UsageError, match="'closes'"):
        read("name\nA\nB\n", distances=beside(",A,B,closes\nA,0,1,9:00\nB,1,0,8:00\n"))


def test_half_a_matrix_of_times(read):
    problem = read("id,1,2,3\n1\n2,0:20\n3,1:05,0:30\n")
    assert (problem.durations[0].tolist(), problem.unit) == ([0, 20, 65], "min")
    assert read("id,1,2,3\n1\n2,2 h\n3,1 h,90 s\n").durations[1].tolist() == [120, 0, 1.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MATRIX.replace("15", ""), r"Row 3 \('Mill'\): the way to 'Depot' is missing"),
        (MATRIX + "Yard,1,2,3\n", "Row 5.*no column"),
        (MATRIX.replace("Quay,24,13,0\n", ""), "column 'Quay' but no row"),
        (MATRIX + "Mill,1,2,3\n", "twice"),
        ("0,12,25\n12,0,11\n25,11,0\n4,5,6\n", "No header row"),
        (",5,9,7\n5,,4,8\n9,4,,6\n7,8,6,\n", "the stops' numbers, or distances"),
        pytest.param(("0," * 2300 + "0\n") * 4, "up to 2,235 stops", id="too wide"),
    ],
)
def test_a_broken_matrix_is_refused(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_matrices_and_a_fleet_in_files_beside_the_stops(read, tmp_path):
    (roads := tmp_path / "roads.csv").write_text(MATRIX)
    (fleet := tmp_path / "fleet.csv").write_text(
        "Vehicle,Count,Payload (kg),Shift,From,To,Cost per km\nVan,2,800,7:30,08:00,17:00,0.4\n"
    )
    stops = "name,weight\nQuay,3\nDepot,\n"
    problem = read(stops, distances=roads, fleet=fleet)
    assert problem.matrix.tolist() == [[0, 24], [25, 0]]
    van = {"capacity": 800, "shift": 450, "hours": (480, 1020), "distance_cost": 0.4}
    assert problem.kinds == [Vehicle(name="Van", count=2, depot=1, **van)]
    with pytest.raises(UsageError, match="lacks 'Yard'"):
        read(stops + "Yard,1\n", times=roads, capacity=9)


def test_a_workbook_with_stops_matrices_and_a_fleet(read):
    stops = [
        ["Monday"],
        ["Customer", "Weight", "From", "To"],
        ["Depot", 0, datetime.time(8), datetime.time(17)],
        ["Mill", 1.125, datetime.time(9, 10), datetime.time(10)],
    ]
    content = workbook(
        Notes=[["Ring first"]],
        Orders=stops,
        Distances=[["", "Depot", "Mill"], ["Depot", 0, 12], ["Mill", 15, 0]],
        Times=[["seconds", "Depot", "Mill"], ["Depot", 0, 600], ["Mill", 900, 0]],
        Fleet=[["name", "capacity"], ["Van", 2000]],
    )
    problem = read(content, ".xlsx")
    assert (problem.windows.tolist(), problem.demands[1]) == ([[480, 1020], [550, 600]], 1.125)
    assert (problem.matrix[0, 1], problem.durations[1, 0]) == (12, 15)
    assert problem.kinds == [Vehicle(name="Van", capacity=2000, depot=0)]
    assert "Sheets passed over: 'Notes'." in problem.notes
    week = workbook(Monday=[["x", "y"], [0, 0]], Tuesday=[["x", "y"], [0, 0], [1, 1]])
    with pytest.raises(UsageError, match=r"'Tuesday'.*--sheet Monday"):
        read(week, ".xlsx")
    assert len(read(week, ".xlsx", sheet="tuesday")) == 2
    with pytest.raises(UsageError, match="not a workbook"):
        read(content[:-40], ".xlsx")


def test_geojson(read):
    text = points({"Name": "Depot"}, {"name": "Mill", "demand": 1.125, "tw": ["09:00", "10:00"]})
    problem = read(text, ".json", capacity=2000)
    assert (problem.points.tolist(), problem.names) == ([[50, 8], [50, 8.1]], ["Depot", "Mill"])
    assert (problem.demands[1], problem.windows[1].tolist()) == (1.125, [540, 600])
    with pytest.raises(UsageError, match="Feature 1 is a 'Polygon'"):
        read(text.replace("Point", "Polygon"))


@pytest.mark.parametrize("suffix", [".txt", ".vrp", ".csv", ""])
def test_solomon_under_any_suffix(read, suffix):
    problem = read(SOLOMON, suffix)
    assert (problem.vehicles, problem.capacity, problem.windows[1].tolist()) == (2, 10, [60, 120])
    assert problem.cost([[1]]) == 4.4  # The square root of 5 is cut to 2.2.


def test_vrplib_with_a_fleet(read):
    problem = read(VRPLIB, ".vrp")
    assert problem.kinds == [
        Vehicle(name="1", depot=1, capacity=5, volume_capacity=3, shift=50),
        Vehicle(name="2", depot=0, capacity=8, volume_capacity=1, shift=50),
    ]
    assert (problem.service.tolist(), problem.volumes[2]) == ([0, 0, 5], 2)
    assert problem.cost([[2], []]) == 2 * math.sqrt(65)


STOP = st.tuples(
    st.integers(-9999, 9999), st.integers(1, 9999), st.integers(0, 700), st.integers(1, 700)
)


@settings(max_examples=60)
@given(
    st.lists(STOP, min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([str.upper, str.lower, str.title]),
    st.randoms(use_true_random=False),
)
def test_any_way_of_saving_a_sheet_gives_the_same_problem(
    read, stops, separator, mark, encoding, case, random
):
    def number(hundredths):
        return f"{hundredths / 100:.2f}".replace(".", mark)

    def clock(minutes):
        return f"{minutes // 60}:{minutes % 60:02}"

    rows = [
        list(map(case, ["name", "x", "y", "weight", "from", "to"])),
        ["Depot", 0, 0, "", "", ""],
    ]
    for at, (x, weight, opens, span) in enumerate(stops):
        rows.append(
            [f"Café, {at}", number(x), at, number(weight), clock(opens), clock(opens + span)]
        )
    order, text = random.sample(range(6), 6), io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=random.choice(["\n", "\r\n"]))
    writer.writerows(random.choice([[], [["Round of Monday, 8:00"], []]]))
    for row in rows:
        writer.writerows([[row[column] for column in order], *random.choice([[], [[""] * 6]])])

    problem = read(text.getvalue().encode(encoding), capacity=100)
    assert problem.names[1:] == [f"Café, {at}" for at in range(len(stops))]
    found = np.column_stack([problem.points[:, 0], problem.demands, problem.windows])[1:]
    assert found.tolist() == [[x / 100, w / 100, a, a + b] for x, w, a, b in stops]


SAMPLES = [
    with_columns("type;weight;window;service", "depot;;8-17;", "shop;1,25;09:00-10:30;0:15"),
    with_columns("from;to;demand;vehicles", "8;17;0;2", "9.30;12;3;"),
    points({"name": "Depot", "demand": 0}, {"demand": 1, "from": "09:00"}),
    *(MATRIX, SOLOMON, VRPLIB),
]
PIECES = st.sampled_from(
    [
        *'\n,;" :-.0[{',
        "",
        "nan",
        "1e400",
        "-1",
        "9" * 20,
        "EOF",
        "x",
        "\r",
        "²",
        "1_0",
        "pm",
        "null",
    ]
)


@settings(max_examples=250)
@given(st.sampled_from(SAMPLES), st.lists(st.tuples(st.integers(0, 999), PIECES), max_size=3))
def test_damaged_files_are_read_or_refused_but_never_crash(read, text, edits):
    options = {} if text == MATRIX else {"capacity": 2000}
    for position, piece in edits:
        position %= len(text)
        text = text[:position] + piece + text[position + 1 :]
    try:
        problem = read(text, **options)
    except UsageError:
        assert edits
    else:
        assert np.isfinite(problem.metric.points).all()
        assert problem.windows is None or not np.isnan(problem.windows).any()
