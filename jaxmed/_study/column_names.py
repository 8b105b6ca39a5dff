"""What a column's name says about its contents."""

import re

_SUFFIX = r"([ _.-]?(id|no|nr|num|number|code|barcode|name|position))?"
# Whole numbers in such a column are labels of groups, with no order and no distance.
GROUP_NAME = re.compile(
    r"((sample|assay|array|lab|study|scan|recruit\w*|assessment|seq\w*|ms)[ _.-]?)?"
    r"(plate|batch|chip|slide|array|sentrix|flow[ _.-]?cell|lane|site|cent(er|re)|clinic|hospital"
    r"|cohort|scanner|operator|technician|cage|litter|family|fid|race|ethnicity)" + _SUFFIX,
    re.IGNORECASE,
)
# Neither these nor those describe a sample's biology, so they are no mediators.
BOOKKEEPING_NAME = re.compile(
    rf"{GROUP_NAME.pattern}|(pat|mat|well|row|col|column|box|tube|vial|visit|wave|time[ _.-]?point"
    r"|replicate|run|injection|order|index|label|class|group|condition|treatment|tissue|sex|gender"
    r"|diagnosis|phenotype|(sample[ _.-]?)?(type|group)|comments?|notes?|remarks?|qc([ _.-]\w+)?"
    rf"|(run|injection|acquisition|sample|row)[ _.-]?(order|index|day)){_SUFFIX}|.*[ _.]id",
    re.IGNORECASE,
)
