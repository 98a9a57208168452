"""Tables as people save them, read as typed columns."""

import datetime
import io
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.base.errors import UsageError
from relive.base.text import decode
from relive.tables.cells import cell_text, duration, same_name
from relive.tables.files import read_sheets, sheets_in
from relive.tables.reading import Reading
from relive.tables.table import Table

NAN = float("nan")


def column(cells, heading="load", beside="1", separator=";", pack=None, **flags):
    lines = [f"{heading}{separator}other", *(f'"{cell}"{separator}{beside}' for cell in cells)]
    (sheet,) = sheets_in("\n".join(lines), Reading(**flags))
    empty = sheet.header(lambda row, _: "other" in row)
    return sheet.fill(empty, {0: pack, 1: pack}, len(cells))[0]


@pytest.mark.parametrize("pack", [None, np.float64])
@pytest.mark.parametrize(
    ("cells", "how", "expected"),
    [
        (["1\u00a0249,5", "310,25", ""], {}, [1249.5, 310.25, NAN]),
        (["1.250", "2,5"], {}, [1250, 2.5]),
        (["1.250", "0.125"], {}, [1.25, 0.125]),
        (["1,200,000", "1,250", "12,34,567.5"], {}, [1.2e6, 1250, 1234567.5]),
        (["1.250", "800"], {"beside": "2,5"}, [1250, 800]),
        (["1.250", "2"], {"separator": ","}, [1.25, 2]),
        (["1,250", "800"], {"separator": ",", "beside": "2.5"}, [1250, 800]),
        (["1.250", "800"], {"decimal": "comma"}, [1250, 800]),
        (["1.250", "800"], {"decimal": "point"}, [1.25, 800]),
        (["800 kg", "1.2 t", "500kg"], {}, [800, 1200, 500]),
        (["800", "1.2 t"], {"heading": "load (kg)"}, [800, 1200]),
        (["800", "750 kg"], {}, [800, 750]),
        (["$4.25", "-$1.50", "($2.00)", "$1,200.00"], {}, [4.25, -1.5, -2, 1200]),
        (["4,25 €", "\N{MINUS SIGN}3 €"], {}, [4.25, -3]),
        (["5%", "0.25"], {}, [0.05, 0.25]),
        (["3 pallets", "1 pallet"], {}, [3, 1]),
        (["3 boxes", "1 box"], {}, [3, 1]),
        (["8", "1.2 t", "16 oz"], {"heading": "load [kg] gross"}, [8, 1200, 0.45359237]),
        (["2", "150 kg"], {"heading": "load (100 kg)"}, [2, 1.5]),
    ],
)
def test_numbers_are_read_as_their_owner_means_them(cells, how, expected, pack):
    found = column(cells, pack=pack, **how)
    assert found.kind == "number"
    np.testing.assert_allclose(found.numbers(), expected)


@pytest.mark.parametrize("pack", [None, np.float64])
@pytest.mark.parametrize(
    ("cells", "how", "message"),
    [
        (["800", "1.250"], {}, "Row 3: 'load' is '1.250'.*--decimal"),
        (["800", "1.250"], {"separator": ","}, "--decimal"),
        (["0", "1,250"], {"separator": ","}, "--decimal"),
        (["800", "1.2 t"], {}, "others have no unit"),
        (["8", "12", "1.2 t"], {}, "others have no unit"),
        (["$1.2M", "$900K"], {}, "not a plain number"),
        (["3 kg", "4 kg", "2 m3"], {}, "Use one unit"),
        (["$3", "4 €"], {}, "Use one unit"),
        (["3", "#N/A"], {}, "Row 3.*#N/A"),
        (["3", "1O"], {}, "not a plain number"),
    ],
)
def test_numbers_that_the_file_cannot_tell_are_refused(cells, how, message, pack):
    with pytest.raises(UsageError, match=message):
        column(cells, pack=pack, **how).numbers()


def test_a_column_converts_to_the_unit_of_another():
    assert column(["1.5", "2"], "capacity (t)").numbers("kg").tolist() == [1500, 2000]
    with pytest.raises(UsageError, match="m3 cannot be converted to kg"):
        column(["1.5"], "capacity m³").numbers("kg")


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["38", "38", "S", "M", "L"], "text"),
        (["NA", "NA", "NA", "EU"], "text"),
        (["1st", "2nd"], "text"),
        (["12 High", "3 Mill", "9 Quay"], "text"),
        (["x", "y", "z"], "text"),
        (["closed"] * 30 + [f"{n}.5" for n in range(20)], "number"),
        (["yes", "", "No"], "flag"),
        (["08:30", "2 pm"], "time"),
        (["[1 2]", "[3. 4.]"], "array"),
        (["", "-"], "empty"),
    ],
)
def test_a_kind_is_that_of_the_whole_column(cells, kind):
    assert column(cells).kind == column(cells, pack=np.float64).kind == kind


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2060, 1, 1)), max_size=4
    ),
    st.sampled_from(
        [
            "%Y-%m-%dT",
            "%d.%m.%Y ",
            "%d/%m/%Y ",
            "%m/%d/%y ",
            "%d-%b-%Y ",
            "%B %d, %Y ",
            "%Y-%b-%d ",
            "%Y年%m月%d日 ",
            "%d. %m. %Y ",
            "%b %dth, %Y ",
        ]
    ),
    st.sampled_from(["%H:%M:%S.%f", "%I:%M:%S.%f %p"]),
    st.sampled_from([None, np.float64]),
)
def test_dates_in_any_spelling_are_the_same_moments(moments, date, clock, pack):
    moments = [*moments, datetime.datetime(2031, 3, 23)]
    found = column([moment.strftime(date + clock) for moment in moments], pack=pack).moments()
    expected = [moment.replace(tzinfo=datetime.UTC).timestamp() for moment in moments]
    np.testing.assert_allclose(found.seconds, expected, rtol=0, atol=1e-5)


def test_months_are_known_in_several_languages():
    names = "janvier février März abril maggio juin juillet août settembre okt. noviembre diciembre"
    found = column([f"3 {name} 2031" for name in names.split()]).moments().seconds
    assert [datetime.datetime.fromtimestamp(at, datetime.UTC).month for at in found] == [
        *range(1, 13)
    ]


@pytest.mark.parametrize(
    "text", ["1:15", "1h15", "1 hr 15 mins", "PT1H15M", "0 days 01:15:00", "4500s"]
)
def test_durations(text):
    assert duration(text) == 4500


def test_day_and_month_that_nothing_tells_apart_need_the_flag():
    cells = ["03/04/2031", "04/04/2031"]
    with pytest.raises(UsageError, match="--date-order"):
        column(cells).moments()
    assert np.diff(column(cells, date_order="dmy").moments().seconds) == 86400
    assert np.diff(column(cells, date_order="mdy").moments().seconds) == 31 * 86400
    with pytest.raises(UsageError, match="no date"):
        column(["13/04/2031", "04/13/2031"]).moments()
    assert column(["2031-04-03 08:00-03:30"]).moments().offset == -3.5 * 3600


def test_arrays_are_read_as_python_numpy_and_torch_print_them():
    cells = ["[0.5 -1. ]", "(0.5, -1)", "array([ 0.5,\n -1. ], dtype=float32)", "tensor([[.5,-1]])"]
    assert column(cells).arrays().tolist() == [[0.5, -1]] * 4
    with pytest.raises(UsageError, match=r"Row 4.*not 2 numbers"):
        column(["[1 2]", "[3 4]", "[1 ... 2]"]).arrays()


def test_spellings_of_a_name_are_one_and_other_names_are_not():
    assert len(set(map(same_name, ["wait", "Wait.", "'wait'", "\uff57\uff41\uff49\uff54"]))) == 1
    assert same_name("101.0") == same_name("101")
    assert len(set(map(same_name, ["A+", "A-", "A", "1.5", "15", "-1", "1"]))) == 7


def test_typed_times_keep_their_fractions():
    assert cell_text(datetime.datetime(2031, 1, 1, 8, 0, 0, 100_000)).endswith("08:00:00.100000")
    assert cell_text(datetime.timedelta(hours=26)) == "26:00"
    assert cell_text(datetime.timedelta(seconds=0.25)) == "00:00:00.250"


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("Café Crème;Tromsø;Peña", "cp1252"),
        ("20°;5 €;3 m³", "cp1252"),
        ("Łódź;Kraków;Gdańsk;Poznań", "cp1250"),
        ("Kraków;Wrocław;Opole", "cp1250"),
        ("Braşov;Piteşti;Bacău", "cp1250"),
        ("Nº 5;¿Dónde?;£5;cost (£k);m³/h", "cp1252"),
        ("Склад;Москва;Тверь", "cp1251"),
        ("Αθήνα;Πάτρα;Βόλος", "cp1253"),
        ("東京;大阪;なごや", "cp932"),
        ("20°;5°", "utf-8"),
        ("Łódź", "utf-16"),
    ],
)
def test_text_is_decoded_in_its_own_code_page(names, encoding):
    text = "name,x,y\n" + "".join(f"{name},1.5,7\n" for name in names.split(";"))
    assert decode(text.encode(encoding), None, []) == text


def workbook(path, cells, more="", formats=()):
    """One column of cells in XML, below the heading `load`."""
    main = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    links = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    cells = ['t="inlineStr"><is><t>load</t></is>', *cells]
    rows = "".join(
        f'<row r="{at}"><c r="A{at}"><v>{at}</v></c><c r="B{at}" {cell}</c></row>'
        for at, cell in enumerate(cells, 1)
    )
    link = '<Relationships><Relationship Id="r" Type="{}/{}" Target="{}"/></Relationships>'.format
    with zipfile.ZipFile(content := io.BytesIO(), "w") as book:
        book.writestr("_rels/.rels", link(links, "officeDocument", "xl/workbook.xml"))
        book.writestr("xl/_rels/workbook.xml.rels", link(links, "worksheet", "worksheets/a.xml"))
        book.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{main}" xmlns:r="{links}"><sheets>'
            '<sheet name="Stops" sheetId="1" r:id="r"/></sheets></workbook>',
        )
        book.writestr(
            "xl/worksheets/a.xml",
            f'<worksheet xmlns="{main}"><sheetData>{rows}</sheetData>{more}</worksheet>',
        )
        codes = "".join(
            f"<numFmt numFmtId='{200 + at}' formatCode='{code}'/>"
            for at, code in enumerate(formats)
        )
        styles = "".join(f'<xf numFmtId="{200 + at}"/>' for at in range(len(formats)))
        book.writestr(
            "xl/styles.xml",
            f'<styleSheet xmlns="{main}"><numFmts>{codes}</numFmts>'
            f'<cellXfs><xf numFmtId="0"/>{styles}</cellXfs></styleSheet>',
        )
    path.write_bytes(content.getvalue())
    (sheet,) = read_sheets(path, Reading(), "offline", [])
    return sheet.table(lambda row, _: "load" in row, 10)[1]


def test_a_workbook_shows_its_merged_cells_errors_and_uncomputed_formulas(tmp_path):
    path, first = tmp_path / "book.xlsx", "><v>1.125</v>"
    merged = '<mergeCells><mergeCell ref="B2:B3"/></mergeCells>'
    cells = [first, ">", "><f>400*2</f><v>800</v>", 't="str"><f>""</f><v></v>']
    np.testing.assert_equal(workbook(path, cells, merged).numbers(), [1.125, 1.125, 800, NAN])
    with pytest.raises(UsageError, match="Row 3: 'load' is '#REF!'"):
        workbook(path, [first, 't="e"><f>Z9</f><v>#REF!</v>']).numbers()
    with pytest.raises(UsageError, match="Row 3: 'load' is a formula without a result"):
        workbook(path, [first, "><f>B2</f><v/>"]).numbers()


def test_a_unit_counts_that_only_a_number_format_shows(tmp_path):
    def loads(*cells):
        formats = '#,##0\\ "kg"', '0.000" t";-0.000" t"', '0.0,"t"', '0 "boxes"'
        cells = [f's="{style}"><v>{value}</v>' for style, value in cells]
        return workbook(tmp_path / "book.xlsx", cells, formats=formats).numbers().tolist()

    assert loads((1, 800), (1, 750), (2, 1.125)) == [800, 750, 1125]
    assert loads((0, 800), (3, 1200), (4, 5)) == [800, 1200, 5]
    with pytest.raises(UsageError, match="others have no unit"):
        loads((0, 800), (0, 750), (2, 1.2))


def test_quantities_flags_and_times_need_explaining_and_codes_do_not():
    text = "name,phone,order no,contact,chilled,max height,due,week\n"
    text += "A,5551,17,0171 555,yes,2.4,08:00,2031-W09"
    table = sheets_in(text, Reading())[0].table(lambda row, _: "name" in row, 10)
    assert (
        table.ignore_line(at for at in range(8) if table[at].is_telling)
        == "--ignore chilled 'max height' due week"
    )


@pytest.mark.parametrize(
    ("form", "is_amount"),
    [
        *((form, True) for form in ("{}zł", "{}V", "{}k", "{},-", "SEK {}", "kr. {}", "~{}")),
        *((form, False) for form in ("zone {}", "k{}", "{} High Street", "SKU {}")),
    ],
)
def test_amounts_that_cannot_be_read_do_not_pass_for_names(form, is_amount):
    cells = [[form.format(number)] for number in range(10, 30)]
    assert Table.of(["a"], cells, "Row", Reading())[0].hides_numbers == is_amount
