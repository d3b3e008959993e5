//! Reading and writing numbers without the standard library's tables, which would be much of the npm package.

use std::fmt;

/// A number as YAML writes it, such as `-1.15`, `10_000`, `1e3` or `0xFF`. With up to 15 digits and a small
/// exponent it gives the nearest float, as the standard parser does.
pub(crate) fn parse_number(text: &str) -> Option<f64> {
    let (sign, text) = split_sign(text.as_bytes());
    let (radix, text) = match text {
        [b'0', b'x', digits @ ..] => (16, digits),
        [b'0', b'o', digits @ ..] => (8, digits),
        [b'0', b'b', digits @ ..] => (2, digits),
        _ => (10, text),
    };
    let (mut scaled, mut power, mut is_fraction) = (None, 0.0, false);
    for (at, byte) in text.iter().enumerate() {
        match (char::from(*byte).to_digit(radix), byte) {
            (Some(digit), _) => {
                scaled = Some(scaled.unwrap_or(0.0) * f64::from(radix) + f64::from(digit));
                power -= f64::from(u8::from(is_fraction));
            }
            (_, b'_') if scaled.is_some() => {}
            (_, b'.') if radix == 10 && !is_fraction => is_fraction = true,
            (_, b'e' | b'E') if radix == 10 => {
                let (sign, digits @ [_, ..]) = split_sign(text.get(at + 1..)?) else { return None };
                let digit = |byte: &u8| char::from(*byte).to_digit(10).map(f64::from);
                power += sign * digits.iter().try_fold(0.0, |sum, byte| Some(sum * 10.0 + digit(byte)?))?;
                break;
            }
            _ => return None,
        }
    }
    let scale = (0..(power.abs() as u32).min(f64::MAX_10_EXP as u32)).fold(1.0, |scale, _| scale * 10.0);
    Some(sign * if power < 0.0 { scaled? / scale } else { scaled? * scale })
}

fn split_sign(text: &[u8]) -> (f64, &[u8]) {
    match text {
        [b'-', rest @ ..] => (-1.0, rest),
        [b'+', rest @ ..] | rest => (1.0, rest),
    }
}

/// A float with the fewest decimals that read back the same.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Decimal {
    Single(f32),
    Double(f64),
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const TOO_MANY_DIGITS: f64 = 1e16;
        let (number, is_single) = match *self {
            Self::Single(number) => (f64::from(number), true),
            Self::Double(number) => (number, false),
        };
        if number.is_nan() {
            return f.write_str("NaN");
        }
        let (sign, size) = (if number < 0.0 { "-" } else { "" }, number.abs());
        if size >= u64::MAX as f64 {
            return write!(
                f,
                "{sign}{}",
                if size.is_finite() { "a number of over 19 digits" } else { "Infinity" }
            );
        }
        let (mut scale, mut decimals) = (1u64, 0);
        let digits = loop {
            let digits = (size * scale as f64).round();
            let read_back = digits / scale as f64;
            let is_same = if is_single { read_back as f32 == size as f32 } else { read_back == size };
            if is_same || digits.max(scale as f64) >= TOO_MANY_DIGITS {
                break digits as u64;
            }
            (scale, decimals) = (scale * 10, decimals + 1);
        };
        write!(f, "{sign}{}", digits / scale)?;
        if decimals == 0 { Ok(()) } else { write!(f, ".{:0decimals$}", digits % scale) }
    }
}

/// `digits` or `digits.digits`, times `unit`: exact, rounded up and saturating, which a float is not.
pub(crate) fn scaled_decimal(text: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    if [whole, fraction].iter().any(|part| part.is_empty() || !part.bytes().all(|b| b.is_ascii_digit())) {
        return None;
    }
    let digit = |byte: u8| u64::from(byte - b'0');
    let whole = whole.bytes().fold(0u64, |sum, byte| sum.saturating_mul(10).saturating_add(digit(byte)));
    let fraction = fraction.bytes().rev().fold(0, |sum, byte| (sum + digit(byte) * unit).div_ceil(10));
    Some(whole.saturating_mul(unit).saturating_add(fraction))
}

#[cfg(test)]
mod tests {
    use super::{Decimal, parse_number};

    #[test]
    fn numbers_are_read_and_written_as_by_the_standard_library() {
        for hundredths in -2_000..20_000 {
            let text = (f64::from(hundredths) / 100.0).to_string();
            assert_eq!(parse_number(&text), text.parse().ok());
            assert_eq!(parse_number(&text).map(|number| Decimal::Double(number).to_string()), Some(text));
        }
        for (failed, calls) in (1..100u8).flat_map(|calls| (0..=calls).map(move |failed| (failed, calls))) {
            let rate = f32::from(failed) * 100.0 / f32::from(calls);
            assert_eq!(Decimal::Single(rate).to_string().parse(), Ok(rate));
        }
        assert_eq!(Decimal::Single(100.0 / 3.0).to_string(), "33.333332");
        assert_eq!([".5", "5.", "+5"].map(parse_number), [Some(0.5), Some(5.0), Some(5.0)]);
        assert_eq!(["", ".", "-", "1,5", "1.2.3", "NaN", "1e", "e3", "_1"].map(parse_number), [None; 9]);
        assert_eq!(["1e3", "1_000", "0x3E8", "0.1E+4", "10000e-1"].map(parse_number), [Some(1e3); 5]);
    }
}
