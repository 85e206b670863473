//! Hadoop's `Writable` encoding of numbers and strings, in which its tokens are laid out.

/// A number in this range is its own single byte.
const SMALL: std::ops::RangeInclusive<i64> = -112..=127;

/// Writes a variable-length number: a byte that gives the sign and the length, then the magnitude.
pub fn put_number(out: &mut Vec<u8>, number: i64) {
    if SMALL.contains(&number) {
        return out.push(number as u8);
    }
    let (base, magnitude) = if number < 0 { (-120, !number) } else { (-112, number) };
    let skipped = magnitude.leading_zeros() as usize / 8;
    out.push((base - (8 - skipped as i8)) as u8);
    out.extend(&magnitude.to_be_bytes()[skipped..]);
}

pub fn take_number(input: &mut &[u8]) -> Option<i64> {
    let first = i64::from(*input.split_off_first()? as i8);
    if SMALL.contains(&first) {
        return Some(first);
    }
    let is_negative = first < -120;
    let length = if is_negative { -120 - first } else { -112 - first };
    let digits = input.split_off(..length as usize)?;
    let magnitude = digits.iter().fold(0, |number, &byte| number << 8 | i64::from(byte));
    Some(if is_negative { !magnitude } else { magnitude })
}

/// Writes bytes after their length, as `Text` does.
pub fn put_text(out: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    put_number(out, text.as_ref().len() as i64);
    out.extend(text.as_ref());
}

pub fn take_text<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_number(input)?.try_into().ok()?;
    input.split_off(..length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_spelled_as_hadoop_spells_them() {
        let cases: [(i64, &[u8]); 7] = [
            (0, &[0]),
            (127, &[0x7f]),
            (-112, &[0x90]),
            (128, &[0x8f, 0x80]),
            (-113, &[0x87, 0x70]),
            (i64::MAX, &[0x88, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff]),
            (i64::MIN, &[0x80, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff]),
        ];
        for (number, bytes) in cases {
            let mut out = Vec::new();
            put_number(&mut out, number);
            assert_eq!(out, bytes);
            assert_eq!(take_number(&mut &out[..]), Some(number));
            assert_eq!(take_number(&mut &out[..out.len() - 1]), None);
        }
    }
}
