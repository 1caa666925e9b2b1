//! Times as traces write them: numbers in a unit, Unix times and dates.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};

pub(crate) const DAY: f64 = 86400.0;

/// From 1973 to the year 5138. The same times in milliseconds lie just above this range.
const UNIX_SECONDS: std::ops::Range<f64> = 1e8..1e11;
const LONGEST: f64 = 1e13;

const CLEAR_DATES: [&str; 8] =
    ["%d.%m.%y", "%d.%m.%Y", "%d-%b-%y", "%d-%b-%Y", "%d %B %Y", "%B %d, %Y", "%B %d %Y", "%Y%m%d"];
const YEAR_FIRST: [&str; 3] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"];
const DAY_FIRST: [&str; 3] = ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y"];
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

/// What only a whole file can tell about its numbers and dates.
#[derive(Clone, Copy)]
pub(crate) struct Notation {
    /// Where commas do not part the fields, they may be decimal marks.
    decimal_comma: bool,
    /// How 1/2/2020 is read, if some date in the file rules out the other way.
    order: Option<[&'static str; 3]>,
}

impl Notation {
    pub fn of<'a>(mut times: impl Iterator<Item = &'a str>, delimiter: u8) -> Self {
        let order = times.find_map(|text| match [DAY_FIRST, MONTH_FIRST].map(|f| date(text, &f)) {
            [Some(_), None] => Some(DAY_FIRST),
            [None, Some(_)] => Some(MONTH_FIRST),
            _ => None,
        });
        Self { decimal_comma: delimiter != b',', order }
    }

    /// A number of `unit`s, or without a unit a date or a Unix time. The error says what was expected.
    pub fn seconds(self, text: &str, unit: Option<f64>) -> Result<f64, &'static str> {
        if let Some(unit) = unit {
            let seconds = self.number(text).map(|number| number * unit);
            let seconds = seconds.filter(|seconds| (0.0..LONGEST).contains(seconds));
            return seconds.ok_or("expected a number such as 1234.5");
        }
        if let Some(number) = self.number(text).filter(|&number| number >= UNIX_SECONDS.start) {
            let seconds = [number, number / 1e3].into_iter().find(|n| UNIX_SECONDS.contains(n));
            return seconds.ok_or("expected a Unix time in seconds or milliseconds");
        }
        let has_year_first = text.bytes().take_while(u8::is_ascii_digit).count() == 4;
        let found = date(text, if has_year_first { &YEAR_FIRST } else { &CLEAR_DATES[..] });
        match (found.or_else(|| date(text, &self.order?)), self.number(text)) {
            (Some(seconds), _) => Ok(seconds),
            (None, Some(_)) => Err("give the column's name a unit, as in time_hours"),
            _ if self.order.is_none() && date(text, &DAY_FIRST).is_some() => {
                Err("no date tells whether the day or the month comes first: write 2020-01-31")
            }
            _ => Err("expected a date such as 2020-01-31 14:30"),
        }
    }

    fn number(self, text: &str) -> Option<f64> {
        // "1,234" may have a decimal mark or a mark of thousands.
        let is_clear = text
            .split_once(',')
            .is_some_and(|(whole, rest)| rest.len() != 3 || whole.len() > 3 || whole == "0");
        let plain =
            if self.decimal_comma && is_clear { text.replace(',', ".") } else { text.into() };
        plain.parse().ok()
    }
}

/// The Unix time of a date in one of these formats, with or without a time of day and an offset.
fn date(text: &str, formats: &[&str]) -> Option<f64> {
    let text = text.trim_end_matches("UTC").trim_end_matches('Z').trim_end();
    let parse = |format: &&str| {
        let (day, rest) = NaiveDate::parse_and_remainder(text, format).ok()?;
        if rest.is_empty() {
            return Some(day.and_time(NaiveTime::MIN));
        }
        let clock = rest.strip_prefix([' ', 'T', ',', '_'])?.trim_start();
        CLOCKS.iter().find_map(|format| at(day, clock, format))
    };
    Some(formats.iter().find_map(parse)?.and_utc().timestamp_micros() as f64 / 1e6)
}

fn at(day: NaiveDate, clock: &str, format: &str) -> Option<NaiveDateTime> {
    let (time, offset) = NaiveTime::parse_and_remainder(clock, format).ok()?;
    if offset.is_empty() {
        return Some(day.and_time(time));
    }
    let zoned = DateTime::parse_from_str(&format!("{day} {time} {offset}"), "%F %T%.f %#z");
    Some(zoned.ok()?.naive_utc())
}
