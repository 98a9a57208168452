import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest

from relive.base.errors import UsageError
from relive.domains.routing import Problem, Solution, read_problem, read_routes, write_solution
from relive.domains.routing.formats.tsplib import TRIANGLES

STOPS = "name,x,y,demand\nHome,0,0,0\nCafé,1.5,2,3\nMill,-4,0.25,2\n"
VRP = """NAME : tiny
TYPE : CVRP
DIMENSION : 3
EDGE_WEIGHT_TYPE : EUC_2D
CAPACITY : 5
NODE_COORD_SECTION
1 0 0
2 1.5 2
3 -4 0.25
DEMAND_SECTION
1 0
2 3
3 2
DEPOT_SECTION
1
-1
EOF
"""


def assert_is_the_sample(problem):
    assert problem.points.tolist() == [[0, 0], [1.5, 2], [-4, 0.25]]
    assert (problem.demands.tolist(), problem.capacity, problem.depot) == ([0, 3, 2], 5, 0)


def test_every_published_tour_and_solution_recomputes_exactly(data):
    with (data / "routing/optima.csv").open() as file:
        rows = list(csv.DictReader(file))
    recomputed = 0
    for row in rows:
        problem = read_problem(data / "routing" / row["file"])
        assert len(problem) == int(row["nodes"])
        if row["solution_file"]:
            routes = read_routes(data / "routing" / row["solution_file"])
            assert problem.cost(routes) == int(row["length"]), row["file"]
            recomputed += 1
    assert recomputed >= 20


@pytest.mark.parametrize(
    "text",
    [
        STOPS,
        "\ufeff" + STOPS.replace("\n", "\r\n"),
        STOPS.replace("\n", "\r"),
        STOPS.encode("utf-16"),
        STOPS.encode("cp1252"),
        STOPS.replace(",", "\t"),
        "sep=;\n" + STOPS.replace(",", ";").replace(".", ","),
        "Round of Monday, week 3\n\n" + STOPS.replace("\nMill", "\n,,,\n\nMill") + ",,,\n",
        STOPS.replace("name,x,y,demand", " Stop Name , X (km),Y-coordinate,DEMAND [kg]"),
        STOPS.replace("1.5", '"1,5"').replace("0.25", '"0,25"'),
        STOPS.replace("Home,0,0,0", "Home,0,0").replace("-4", "\N{MINUS SIGN}4"),
        'notes,Y,id,qty,x,Name\n"a,\nb",0,7,,0,Home\n,2,8,3,1.5,Café\n,.25,9,2,-4e0,Mill',
    ],
)
def test_stops_as_spreadsheets_save_them(read, text):
    problem = read(text, capacity=5)
    assert_is_the_sample(problem)
    assert problem.names == ["Home", "Café", "Mill"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STOPS.replace("1.5,2", "1.5,"), r"Row 3 \('Café'\): the y is missing"),
        (STOPS.replace("1.5", "nan"), "Row 3.*'nan', which is not a plain number"),
        (STOPS.replace("1.5", "1e999"), "Stop Café has a coordinate"),
        (STOPS.replace("1.5", "1,5"), "Row 3 has more cells"),
        (STOPS.replace("2,3", "2,6"), "Stop Café has a demand of 6, above the capacity of 5"),
        (STOPS.replace("2,3", "2,-1"), "Stop Café has a demand that is negative"),
        (STOPS.replace("2,3", "2,"), "Row 3.*demand is missing"),
        (STOPS.replace("0,0,0", "0,0,1"), "The depot, stop Home, has a demand of 1"),
        ('x,y,demand\n0,0,0\n1,1,"1,250"\n', "could mark decimals or thousands"),
        ("x;y;demand\n0;0;0\n1.250;2;1\n", "could mark decimals or thousands"),
        ("x,y,X\n0,0,1\n", "both give the x"),
        ("lat,lon,demand\n0,0,0\n120,30,1\n", "Row 3 has a latitude beyond 90.*swapped"),
        ('name,x,y,demand\n"a,0,0,0\nb,1,1,1\n', "Row 2"),
        ('x,y,demand,name\n0,0,0,a\n1,1,1,"b\n2,2,2,c\n', "Row 3 cannot be read"),
        (STOPS + "Total,-2.5,2.25,5\n", "Row 5 looks like a total"),
        ("0,0\n1,1\n", "No header row"),
        ("", "empty"),
        ("x,y\n", "1 to 200,000 rows"),
        ("x,y\n0,0\n", "needs a demand for each stop"),
        (b"\x89PNG\0\0\x81", "not text"),
    ],
)
def test_bad_stops_are_refused_with_their_cause(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text, capacity=5)


@pytest.mark.parametrize("cell", ["1,234,567.5", "1.234.567,5", "1 234\u202f567,5", "1'234'567.5"])
def test_thousands_that_cannot_be_decimals(read, cell):
    assert read(f"x;y\n{cell};0\n").points[0, 0] == 1234567.5


def test_depot_and_start_go_by_name_or_number(read):
    text = "name,lat,lng\nA,52,5\nDEPOT,53,5\n1,52,6\nA,51,5\n"
    assert read(text).depot == read("x,y,type\n0,0,shop\n1,1,Depot\n").depot == 1
    problem = read(text, depot="4", start="1")  # A name comes before a number.
    assert (problem.depot, problem.start) == (3, 2)
    with pytest.raises(UsageError, match="Stops 1 and 4 are both called 'a'"):
        read(text, start="a")
    with pytest.raises(UsageError, match="Did you mean 'DEPOT'"):
        read(text, start="DEPO")
    with pytest.raises(UsageError, match="from 1 to 4"):
        read(text, start="0")


def test_demands_are_never_ignored(read):
    with pytest.raises(UsageError, match="--capacity"):
        read(STOPS)


@pytest.mark.parametrize(
    "text",
    [
        VRP,
        "\ufeff" + VRP.lower().replace("\n", "\t\r\n\r\n").replace(" ", "\t"),
        VRP.replace("DIMENSION : 3\n", "").replace("EOF", "DIMENSION:3"),
        VRP.replace("2 1.5 2\n3 -4 0.25", "3 -4 0.25\n2 15e-1 2").replace("_SECTION", "_SECTION:"),
    ],
)
@pytest.mark.parametrize("suffix", [".vrp", ".txt"])
def test_tsplib_as_people_type_it(read, text, suffix):
    assert_is_the_sample(read(text, suffix))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("EOF", "BACKHAUL_SECTION\n1 0", "Line 17: 'BACKHAUL_SECTION' is not supported"),
        ("EOF", "TIME_WINDOW_SECTION\n1 0 9", "TIME_WINDOW_SECTION lacks node 2"),
        ("EOF", "VEHICLES: 2\nCAPACITY_SECTION\n1 9", "lacks vehicle 2"),
        ("CVRP", "VRPTW", "TIME_WINDOW_SECTION is missing"),
        ("CVRP", "SOP", "TYPE SOP"),
        ("EUC_2D", "XRAY1", "XRAY1 is not supported"),
        ("2 1.5 2\n", "", "lacks node 2"),
        ("2 1.5 2", "2 1.5", "Line 8"),
        ("2 1.5 2", "2 1,5 2", "Line 8.*points for decimals"),
        ("2 1.5 2", "1 1.5 2", "node 1 appears a second time"),
        ("1\n-1", "1\n2\n-1", "The depot, stop 2, has a demand"),
        ("1\n-1", "0\n-1", "node 0, which does not exist"),
        (": 3", ": 3000000000", "DIMENSION must be"),
        ("2 3\n", "2 9\n", "Stop 2 has a demand of 9"),
        ("EOF", "EOF\n4 1 1", "after EOF"),
    ],
)
def test_bad_tsplib_is_refused_with_its_cause(read, old, new, message):
    with pytest.raises(UsageError, match=message):
        read(VRP.replace(old, new), ".vrp")


@pytest.mark.parametrize("layout", TRIANGLES)
def test_every_layout_of_a_matrix(read, layout):
    pairs = [(a, b) for a in range(4) for b in range(4)]
    if "COL" in layout:
        pairs = [(a, b) for b, a in pairs]
    weights = [
        (a + 1) * (b + 1) * (a != b)
        for a, b in pairs
        if (a < b if "UPPER" in layout else a > b) or (a == b and "DIAG" in layout)
    ]
    text = (
        f"DIMENSION: 4\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: {layout}\n"
        f"EDGE_WEIGHT_SECTION\n{weights[0]}\n{' '.join(map(str, weights[1:]))}"
    )
    expected = [[0, 2, 3, 4], [2, 0, 6, 8], [3, 6, 0, 12], [4, 8, 12, 0]]
    assert read(text, ".tsp").matrix.tolist() == expected


@pytest.mark.parametrize(
    ("rule", "other", "expected"),
    [
        ("euclidean", (1.5, 2), 2.5),
        ("EUC_2D", (1.5, 2), 3),  # Halves go up, not to the even number.
        ("CEIL_2D", (1, 1), 2),
        ("ATT", (30, 40), 16),
        ("GEO", (0, -1.30), 167),  # One and a half degrees are 166.99 km.
        ("great_circle", (90, 77), 6371.0088 * math.pi / 2),
    ],
)
def test_distances(rule, other, expected):
    assert Problem([(0, 0), other], rule=rule).cost([[0, 1]]) == pytest.approx(2 * expected)


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ([[1]], "Stop 3 is not"),
        ([[0, 1, 2]], "Stop 1 is not"),
        ([[1, 2]], "more than the capacity"),
    ],
)
def test_infeasible_routes_have_no_cost(routes, message):
    with pytest.raises(UsageError, match=message):
        Problem(np.eye(3, 2), demands=[0, 3, 3], capacity=5).cost(routes)


def test_what_is_written_reads_back(tmp_path):
    points, names = [(0, 0), (3, 4), (3, 0)], ["Home", "=1+1", "$\\x$"]
    fleet = Problem(points, names=names, demands=[0, 1, 2], capacity=2)
    solution = Solution([[2], [1]], 16.0, 0.1)
    for name in ("a.sol", "a.csv", "a.json", "a.svg"):
        write_solution(tmp_path / name, fleet, solution)
    write_solution(tmp_path / "a.tour", Problem(points), Solution([[0, 2, 1]], 12.0, 0.1))

    assert (tmp_path / "a.sol").read_text() == "Route #1: 2\nRoute #2: 1\nCost 16\n"
    assert read_routes(tmp_path / "a.sol") == [[2], [1]]
    assert read_routes(tmp_path / "a.tour") == [[0, 2, 1]]
    assert json.loads((tmp_path / "a.json").read_text())["routes"] == [[2], [1]]
    assert (tmp_path / "a.csv").read_text("utf-8-sig").splitlines()[-2:] == [
        "2,1,'=1+1,5,5,1,1,2,0",
        "2,2,Home,5,10,0,1,2,0",
    ]
    assert "3 stops, 2 routes, length 16" in (tmp_path / "a.svg").read_text()
    with pytest.raises(UsageError, match=r"use \.sol"):
        write_solution(tmp_path / "b.tour", fleet, solution)


def test_the_example_file():
    problem = read_problem(Path(__file__).parents[3] / "examples/stops.csv", capacity=100)
    assert (len(problem), problem.name(problem.depot), problem.unit) == (23, "Depot", "km")
