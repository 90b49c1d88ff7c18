//! The date and the time in UTC, as `strftime` writes them. Some templates tell the model what day it is.

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
/// 1970 began on a Thursday.
const WEEKDAYS: [&str; 7] = ["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"];
const SECONDS_IN_A_DAY: u64 = 86_400;

/// The year, the month from 0 and the day from 1, so many days after the start of 1970.
fn civil_date(mut days: u64) -> (u64, usize, u64) {
    let mut year: u64 = 1970;
    loop {
        let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        for (month, length) in
            [31, 28 + u64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31].into_iter().enumerate()
        {
            if days < length {
                return (year, month, days + 1);
            }
            days -= length;
        }
        year += 1;
    }
}

/// `now` is in milliseconds since 1970. A code that is not known is left as it is.
pub fn format(pattern: &str, now: f64) -> String {
    let seconds = (now / 1000.0) as u64;
    let days = seconds / SECONDS_IN_A_DAY;
    let (year, month, day) = civil_date(days);
    let weekday = WEEKDAYS[(days % 7) as usize];
    let mut text = String::new();
    let mut characters = pattern.chars().peekable();
    while let Some(character) = characters.next() {
        if character != '%' {
            text.push(character);
            continue;
        }
        let width: usize = if characters.next_if_eq(&'-').is_some() { 1 } else { 2 };
        let number = |number: u64| format!("{number:0width$}");
        text += &match characters.next() {
            Some('Y') => number(year),
            Some('y') => number(year % 100),
            Some('m') => number(month as u64 + 1),
            Some('d') => number(day),
            Some('H') => number(seconds / 3600 % 24),
            Some('M') => number(seconds / 60 % 60),
            Some('S') => number(seconds % 60),
            Some('B') => MONTHS[month].into(),
            Some('b') => MONTHS[month][..3].into(),
            Some('A') => weekday.into(),
            Some('a') => weekday[..3].into(),
            Some('%') | None => "%".into(),
            Some(code) => format!("%{code}"),
        };
    }
    text
}
