//! A chart's scales and their labels.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::RangedCoordf64;

const PLOT_HEIGHT: u32 = 280;
const LANE_HEIGHT: u32 = 24;
const STRIP_HEIGHT: u32 = 18;

#[derive(Clone)]
pub struct Axis {
    pub(super) name: String,
    range: Range<f64>,
    logarithmic: bool,
    lane_height: u32,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From 0 to `most`.
    pub fn linear(name: &str, most: f64) -> Self {
        Self::between(name, 0.0, if most.is_normal() && most > 0.0 { most } else { 1.0 })
    }

    pub fn between(name: &str, least: f64, most: f64) -> Self {
        let range = least..most;
        let values = RangedCoordf64::from(range.clone()).key_points(8);
        let step = values.get(1).map_or(1.0, |second| second - values[0]);
        let decimals = (-step.log10() - 1e-9).ceil().max(0.0) as usize;
        let ticks =
            values.iter().map(|&value| (value, format!("{:.decimals$}", value + 0.0))).collect();
        Self { name: name.into(), range, logarithmic: false, lane_height: LANE_HEIGHT, ticks }
    }

    /// Logarithmic, from the first of these labelled values to the last.
    pub fn logarithmic(name: &str, ticks: Vec<(f64, String)>) -> Self {
        let value = |tick: Option<&(f64, String)>| tick.map_or(1.0, |tick| tick.0);
        let range = value(ticks.first()) / 1.1..value(ticks.last()) * 1.1;
        Self { name: name.into(), range, logarithmic: true, lane_height: LANE_HEIGHT, ticks }
    }

    /// Named lanes from the top down, at 0, 1, 2 and so on.
    pub fn lanes(names: Vec<String>) -> Self {
        let range = names.len() as f64 - 0.5..-0.5;
        let ticks = names.into_iter().enumerate().map(|(lane, name)| (lane as f64, name)).collect();
        Self { name: String::new(), range, logarithmic: false, lane_height: LANE_HEIGHT, ticks }
    }

    /// Makes room for so many [strips](super::Mark::Strip) in each lane.
    pub fn with_strips(self, strips: usize) -> Self {
        Self { lane_height: (STRIP_HEIGHT * strips as u32).max(LANE_HEIGHT), ..self }
    }

    pub(super) fn has_lanes(&self) -> bool {
        self.range.start > self.range.end
    }

    /// The shortest length that shows.
    pub(super) fn hair(&self) -> f64 {
        (self.range.end - self.range.start) / 400.0
    }

    /// The height that it wants when upright.
    pub(super) fn pixels(&self) -> u32 {
        if self.has_lanes() { self.lane_height * self.ticks.len() as u32 } else { PLOT_HEIGHT }
    }

    /// The width that its labels and name want when upright.
    pub(super) fn label_pixels(&self) -> u32 {
        let longest = self.ticks.iter().map(|(_, label)| label.chars().count()).max();
        (7 * longest.unwrap_or(0) as u32 + 36).min(340)
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let scale = |value: f64| if self.logarithmic { value.ln() } else { value };
        let (start, end) = (scale(self.range.start), scale(self.range.end));
        let share = ((scale(*value) - start) / (end - start)).clamp(0.0, 1.0);
        from + (share * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.iter().map(|&(value, _)| value).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks
            .iter()
            .find(|tick| tick.0 == *value)
            .map(|tick| tick.1.clone())
            .unwrap_or_default()
    }
}
