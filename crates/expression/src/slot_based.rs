//! The habits of mongod's second engine.
//!
//! mongod runs a `$group` that reads straight from a collection on its slot-based engine, provided
//! that engine knows every operator in it. It computes the same answers, but raises other error
//! codes and breaks ties in `$min` and `$max` the other way, and clients can see both.

use pulkdb_value::{Error, Result, ensure, error};

use crate::accumulators::parse_n;
use crate::call::Call;
use crate::expression::Node;
use crate::operator::Arity::Exactly;
use crate::operator::Operator;
use crate::{AccumulatorSpec, Expression};

const KNOWN_OPERATORS: &str = "\
    $abs $acos $acosh $add $and $anyElementTrue $arrayToObject $asin $asinh $atan $atan2 $atanh $bsonSize $ceil $cmp \
    $concat $concatArrays $cond $cos $cosh $dateAdd $dateDiff $dateFromParts $dateFromString $dateSubtract $dateToParts \
    $dateToString $dateTrunc $dayOfMonth $dayOfWeek $dayOfYear $degreesToRadians $divide $eq $exp $floor $gt $gte $hour \
    $ifNull $in $indexOfBytes $indexOfCP $isArray $isNumber $isoDayOfWeek $isoWeek $isoWeekYear $let $ln $log10 $lt $lte \
    $ltrim $millisecond $minute $mod $month $multiply $ne $not $objectToArray $or $pow $radiansToDegrees $rand $range \
    $regexFind $regexFindAll $regexMatch $reverseArray $round $rtrim $second $setDifference $setEquals $setIntersection \
    $setIsSubset $setUnion $sin $sinh $sortArray $sqrt $strLenBytes $strLenCP $strcasecmp $substr $substrBytes $substrCP \
    $subtract $switch $tan $tanh $toLower $toUpper $trim $trunc $tsIncrement $tsSecond $week $year $zip $sigmoid";

const UNKNOWN_ACCUMULATORS: [&str; 3] = ["$percentile", "$median", "$accumulator"];

pub(crate) const BAD_N: &str = "parameter 'n' must be coercible to a positive 64-bit integer";

/// The usual code, the operator named in the usual message (any, if empty), and their replacements.
/// `{op}` stands for that operator.
const ERRORS: &[(i32, &str, i32, &str)] = &[
    (2, "$divide", 4848401, "can't $divide by zero"),
    (14, "$add", 7157723, "only numbers and dates are allowed in an $add expression"),
    (14, "$divide", 7157719, NOT_NUMERIC),
    (14, "$multiply", 7157721, "only numbers are allowed in an $multiply expression"),
    (
        14,
        "$subtract",
        7157720,
        "Only numbers and dates are allowed in an $subtract expression. To subtract a number from a date, the date \
         must be the first argument.",
    ),
    (16610, "", 4848403, "can't $mod by zero"),
    (5733415, "", 4848403, "can't $mod by zero"),
    (16611, "", 7157718, NOT_NUMERIC),
    (16612, "", 7157722, "only one date allowed in an $add expression"),
    (28680, "", 7157701, "can't take $abs of long long min"),
    (28765, "$abs", 7157700, NOT_NUMERIC),
    (28765, "$ceil", 7157702, NOT_NUMERIC),
    (28765, "$floor", 7157703, NOT_NUMERIC),
    (28765, "$exp", 7157704, NOT_NUMERIC),
    (28765, "$ln", 7157705, NOT_NUMERIC),
    (28765, "$log10", 7157707, NOT_NUMERIC),
    (28765, "$sqrt", 7157709, NOT_NUMERIC),
    (28765, "$degreesToRadians", 7157800, NOT_AN_ANGLE),
    (28765, "$radiansToDegrees", 7157800, NOT_AN_ANGLE),
    (28765, "$atan", 7157800, NOT_AN_ANGLE),
    (28765, "$sinh", 7157800, NOT_AN_ANGLE),
    (28765, "$cosh", 7157800, NOT_AN_ANGLE),
    (28765, "$tanh", 7157800, NOT_AN_ANGLE),
    (28765, "$asinh", 7157800, NOT_AN_ANGLE),
    (28765, "", 7157802, NOT_AN_ANGLE),
    (51044, "", 7157801, NOT_AN_ANGLE),
    (51045, "", 7157801, NOT_AN_ANGLE),
    (50989, "$acosh", 7157803, "Cannot apply {op}, value must be in [1, inf]"),
    (50989, "$sin", 7157803, NOT_FINITE),
    (50989, "$cos", 7157803, NOT_FINITE),
    (50989, "$tan", 7157803, NOT_FINITE),
    (50989, "", 7157803, "Cannot apply {op}, value must be in [-1, 1]"),
    (28766, "", 7157706, "{op}'s argument must be a positive number"),
    (28761, "", 7157708, "{op}'s argument must be a positive number"),
    (28714, "", 7157710, "$sqrt's argument must be greater than or equal to 0"),
    (28762, "", 5154200, NOT_NUMERIC),
    (28763, "", 5154200, NOT_NUMERIC),
    (28764, "", 5154201, "$pow cannot raise 0 to a negative exponent"),
    (51081, "", 5155300, NOT_NUMERIC),
    (51082, "", 5155301, BAD_PLACE),
    (51083, "", 5155301, BAD_PLACE),
    (28664, "", 7158000, "$concatArrays only supports arrays"),
    (2942504, "", 7158001, "$sortArray input argument must be an array"),
    (34435, "", 7158002, "$reverseArray argument must be an array"),
    (40081, "", 5153700, "$in requires an array as a second argument"),
    (34443, "", 7157711, "$range only supports numeric types for start"),
    (34445, "", 7157712, "$range only supports numeric types for end"),
    (34447, "", 7157713, "$range only supports numeric types for step"),
    (34444, "", 7157714, "$range start argument cannot be represented as a 32-bit integer"),
    (34446, "", 7157715, "$range end argument cannot be represented as a 32-bit integer"),
    (34448, "", 7157716, "$range step argument cannot be represented as a 32-bit integer"),
    (34449, "", 7157717, "$range requires a non-zero step value"),
    (17042, "", 7158100, NOT_SETS),
    (17044, "", 7158100, NOT_SETS),
    (17046, "", 7158100, NOT_SETS),
    (17043, "", 7158101, NOT_SETS),
    (17047, "", 7158101, NOT_SETS),
    (17048, "", 7158101, NOT_SETS),
    (17049, "", 7158101, NOT_SETS),
    (17041, "", 7158300, "$anyElementTrue's argument must be an array"),
    (31393, "", 7158301, "$bsonSize requires a document input"),
    (
        40066,
        "",
        7158303,
        "$switch could not find a matching branch for an input, and no default was specified.",
    ),
    (40390, "", 5153215, "$objectToArray requires an object input"),
    (40386, "", 5153200, "$arrayToObject requires an array input"),
    (40398, "", 5153201, "Input to $arrayToObject should be either an array or object"),
    (5687301, "", 7157900, "{op} expects argument of type timestamp"),
    (5687302, "", 7157901, "{op} expects argument of type timestamp"),
    (16702, "", 7158201, "$concat supports only strings"),
    (51156, "", 5073403, "{op}: error occurred while executing the regular expression"),
    (34471, "", 5155900, "$strLenCP requires a string argument"),
    (34473, "", 5155800, "$strLenBytes requires a string argument"),
];

const NOT_NUMERIC: &str = "{op} only supports numeric types";
const NOT_AN_ANGLE: &str = "{op} supports only numeric types";
const NOT_FINITE: &str = "Cannot apply {op}, value must be in (-inf, inf)";
const BAD_PLACE: &str = "{op} requires \"place\" argument to be an integer between -20 and 100";
const NOT_SETS: &str = "All operands of {op} must be arrays.";

/// Wraps an expression to reword its errors.
static REWORDING: Operator = Operator::new("$expr", Exactly(1), |args| args.get(0).map_err(reword));

/// Gives a `$group` that reads straight from a collection the slot-based engine's habits, if mongod
/// would run it there, and tells whether it did. Its error is one that mongod raises in planning.
pub fn use_slot_based_habits<'a>(
    keys: impl IntoIterator<Item = &'a mut Expression>,
    accumulators: impl IntoIterator<Item = &'a mut AccumulatorSpec>,
) -> Result<bool> {
    let keys: Vec<_> = keys.into_iter().collect();
    let accumulators: Vec<_> = accumulators.into_iter().collect();
    let supported = |spec: &&mut AccumulatorSpec| {
        !UNKNOWN_ACCUMULATORS.contains(&spec.name()) && is_known(spec.expression())
    };
    if !keys.iter().all(|key| is_known(key)) || !accumulators.iter().all(supported) {
        return Ok(false);
    }
    keys.into_iter().for_each(reword_errors);
    for spec in accumulators {
        let n = spec.initializer().and_then(Expression::as_constant);
        ensure!(n.is_none_or(|n| parse_n(n).is_ok()), 7548606, "{BAD_N}");
        spec.slot_based = true;
        reword_errors(&mut spec.operands.input);
    }
    Ok(true)
}

fn is_known(expression: &Expression) -> bool {
    expression.as_call().is_none_or(|(name, _)| KNOWN_OPERATORS.split(' ').any(|known| known == name))
        && expression.children().all(is_known)
}

fn can_fail(expression: &Expression) -> bool {
    expression.as_call().is_some() || expression.children().any(can_fail)
}

fn reword_errors(expression: &mut Expression) {
    if can_fail(expression) {
        *expression = Node::Call(Call::wrapping(&REWORDING, expression.clone())).into();
    }
}

fn reword(error: Error) -> Error {
    let mut words = error.message().split(|c: char| c != '$' && !c.is_ascii_alphanumeric());
    let operator = words.find(|word| word.starts_with('$')).unwrap_or_default();
    match ERRORS
        .iter()
        .find(|(code, named, ..)| *code == error.code().0 && (named.is_empty() || *named == operator))
    {
        Some((.., code, message)) => error!(*code, "{}", message.replace("{op}", operator)),
        None => error,
    }
}
