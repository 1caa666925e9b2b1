//! Figures and names as text.

/// A time to three digits or so, in the unit that suits it.
pub fn time(seconds: f64) -> String {
    const UNITS: [(f64, &str); 5] =
        [(31_557_600.0, "y"), (86400.0, "d"), (3600.0, "h"), (60.0, "min"), (1.0, "s")];
    let unit = UNITS
        .into_iter()
        .find(|&(size, name)| seconds >= if name == "s" { size } else { 2.0 * size });
    let (size, name) = unit.unwrap_or((1e-3, "ms"));
    format!("{} {name}", figure(seconds / size))
}

/// A number to three digits, or to its last whole one.
pub fn figure(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 6.0) as usize)
}

/// How JSON spells a variant.
pub fn word(variant: impl serde::Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().to_owned()
}

/// A share with its sign, as in `+8.5%`.
pub fn overhead(share: f64) -> String {
    format!("{:+.1}%", 100.0 * share)
}

/// At least one line, and none of over `width` characters. Only a longer word is broken.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let (mut lines, mut rest) = (Vec::new(), text);
    while let Some((beyond, next)) = rest.char_indices().nth(width) {
        let (line, after) = match rest[..beyond + next.len_utf8()].rfind(' ') {
            Some(space) => (&rest[..space], &rest[space + 1..]),
            None => rest.split_at(beyond),
        };
        lines.push(line.to_owned());
        rest = after;
    }
    lines.push(rest.to_owned());
    lines
}
