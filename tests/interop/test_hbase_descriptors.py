"""Our message definitions, against the descriptors in HBase's jars."""

import subprocess

import pytest
from harness import hbase
from harness.descriptors import Comparison
from harness.tools import HERE

SERVICES = {
    "Rows": "ClientService",
    "Regions": "AdminService",
    "Master": "MasterService",
    "Registry": "ClientMetaService",
}
# What travels outside any service, or as bytes within one, with each message that it stands for.
SENT = {
    "ResponseHeader": "ResponseHeader",
    "ClusterId": "ClusterId GetConnectionRegistryResponse",
    "MasterZnode": "Master",
    "MetaRegionServer": "MetaRegionServer",
    "RegionInfo": "RegionInfo",
    "SecurityPreamableResponse": "SecurityPreamableResponse",
    "LongMsg": "LongMsg",
    "DoubleMsg": "DoubleMsg",
    "TableState": "TableState DeprecatedTableState",
}
RECEIVED = {
    "ConnectionHeader": "ConnectionHeader",
    "RequestHeader": "RequestHeader",
    "ByteArrayComparable": "PrefixFilter InclusiveStopFilter ColumnPrefixFilter",
    "BitComparator": "BitComparator",
    "BinaryComponentComparator": "BinaryComponentComparator",
    "SubstringComparator": "SubstringComparator",
    "RegexStringComparator": "RegexStringComparator",
    "CompareFilterWrapper": "RowFilter FamilyFilter QualifierFilter ValueFilter",
    "FilterList": "FilterList",
    "WrappingFilter": "SkipFilter WhileMatchFilter",
    "MultipleColumnPrefixFilter": "MultipleColumnPrefixFilter",
    "ColumnPaginationFilter": "ColumnPaginationFilter",
    "RowRange": "ColumnRangeFilter",
    "MultiRowRangeFilter": "MultiRowRangeFilter",
    "FuzzyRowFilter": "FuzzyRowFilter",
    "RandomRowFilter": "RandomRowFilter",
    "PageFilter": "PageFilter",
    "TimestampsFilter": "TimestampsFilter",
    "KeyOnlyFilter": "KeyOnlyFilter",
    "SingleColumnValueExcludeFilter": "SingleColumnValueExcludeFilter",
    "DependentColumnFilter": "DependentColumnFilter",
    "FirstKeyValueMatchingQualifiersFilter": "FirstKeyValueMatchingQualifiersFilter",
}


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    theirs = tmp_path_factory.mktemp("descriptors") / "theirs"
    subprocess.run(hbase.java("tools.Descriptors", theirs), check=True)
    comparison = Comparison("hbase_*.proto", theirs)
    for name, all_real in (SENT | RECEIVED).items():
        for real in all_real.split():
            comparison.add_message(f"basalt.hbase.{name}", f"hbase.pb.{real}", name in SENT)
    for name, real in SERVICES.items():
        comparison.add_service(f"basalt.hbase.{name}", f"hbase.pb.{real}")
    return comparison


def test_fields_have_hbases_numbers_and_types(comparison, figures):
    assert comparison.misfits() == []
    figures.append(f"HBase descriptors: {len(comparison.fields)} fields")


def test_each_number_means_what_we_take_it_for(comparison):
    assert comparison.meanings() == (HERE / "hbase/meanings.txt").read_text().splitlines()
