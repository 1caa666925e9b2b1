//! Charts as plain data, and their SVG.

mod axis;

use ftcore::{Error, Result};
use plotters::coord::Shift;
use plotters::prelude::*;

pub use self::axis::Axis;

const WIDTH: u32 = 900;
const LEGEND_WIDTH: u32 = 140;
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which the colour-blind can tell apart, then two greys.
const PALETTE: [RGBColor; 9] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(240, 228, 66),
    RGBColor(60, 60, 60),
    RGBColor(190, 190, 190),
];

pub type Point = (f64, f64);

pub struct Chart {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    /// Later ones are drawn on top.
    pub series: Vec<Series>,
}

/// Marks of one colour, with one entry in the legend.
pub struct Series {
    pub name: String,
    pub colour: usize,
    pub marks: Vec<Mark>,
}

pub enum Mark {
    /// Dots, joined in order.
    Line(Vec<Point>),
    /// Along a lane of [`Axis::lanes`]. However short, it stays visible.
    Bar { lane: usize, from: f64, to: f64 },
    /// A bar from 0 with its label, at one of several places across its lane.
    Strip { lane: usize, place: usize, places: usize, to: f64, label: String },
    /// A range, over a bar.
    Whisker { lane: usize, from: f64, to: f64 },
}

/// One SVG document with these charts below each other.
pub fn svg(charts: &[Chart]) -> Result<String> {
    let mut text = String::new();
    draw_all(charts, &mut text)
        .map_err(|why| Error::program(format!("cannot draw a chart: {why}")))?;
    // XML has no way to write most control characters.
    Ok(text.replace(|c: char| c.is_control() && c != '\n', " "))
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = std::result::Result<(), DrawingAreaErrorKind<std::io::Error>>;

fn draw_all(charts: &[Chart], text: &mut String) -> Drawn {
    let size = (WIDTH, charts.iter().map(Chart::height).sum());
    let mut rest = SVGBackend::with_string(text, size).into_drawing_area();
    rest.fill(&WHITE)?;
    for chart in charts {
        let area;
        (area, rest) = rest.split_vertically(chart.height());
        chart.draw(&area)?;
    }
    rest.present()
}

impl Chart {
    fn height(&self) -> u32 {
        (self.y.pixels() + 100).max(20 * self.series.len() as u32 + 50)
    }

    fn draw(&self, area: &Area) -> Drawn {
        area.draw(&Text::new(self.title.as_str(), (12, 12), (FONT, 19)))?;
        let longest = self.series.iter().map(|series| series.name.chars().count()).max();
        let legend_width = (7 * longest.unwrap_or(0) as u32 + 24).clamp(LEGEND_WIDTH, WIDTH / 2);
        let (plot, legend) = area.split_horizontally(WIDTH - legend_width);
        let mut chart = ChartBuilder::on(&plot)
            .margin(20)
            .margin_right(32)
            .margin_top(42)
            .margin_bottom(10)
            .x_label_area_size(46)
            .y_label_area_size(self.y.label_pixels())
            .build_cartesian_2d(self.x.clone(), self.y.clone())?;
        let mut mesh = chart.configure_mesh();
        if self.y.has_lanes() {
            mesh.disable_y_mesh();
        }
        mesh.bold_line_style(BLACK.mix(0.1))
            .light_line_style(TRANSPARENT)
            .label_style((FONT, 15))
            .x_desc(&self.x.name)
            .y_desc(&self.y.name)
            .draw()?;
        let plot = chart.plotting_area();
        for (row, series) in self.series.iter().filter(|s| !s.marks.is_empty()).enumerate() {
            let colour = PALETTE[series.colour % PALETTE.len()];
            for mark in &series.marks {
                match *mark {
                    Mark::Line(ref points) => {
                        plot.draw(&PathElement::new(&**points, colour.stroke_width(2)))?;
                        points
                            .iter()
                            .try_for_each(|&p| plot.draw(&Circle::new(p, 3, colour.filled())))?;
                    }
                    Mark::Bar { lane, from, to } => {
                        let (top, bottom) = (lane as f64 - 0.35, lane as f64 + 0.35);
                        let to = to.max(from + self.x.hair());
                        plot.draw(&Rectangle::new([(from, top), (to, bottom)], colour.filled()))?;
                    }
                    Mark::Strip { lane, place, places, to, ref label } => {
                        let edge = |at: f64| lane as f64 - 0.4 + 0.8 * at / places as f64;
                        let (top, bottom) = (edge(place as f64), edge(place as f64 + 0.9));
                        plot.draw(&Rectangle::new([(0.0, top), (to, bottom)], colour.filled()))?;
                        let text = Text::new(label.clone(), (5, 1), (FONT, 14));
                        plot.draw(&(EmptyElement::at((to.max(0.0), top)) + text))?;
                    }
                    Mark::Whisker { lane, from, to } => {
                        let end = |x| [-0.2, 0.2, 0.0].map(|offset| (x, lane as f64 + offset));
                        let path = end(from).into_iter().chain(end(to).into_iter().rev());
                        plot.draw(&PathElement::new(Vec::from_iter(path), BLACK))?;
                    }
                }
            }
            let top = 44 + 20 * row as i32;
            legend.draw(&Rectangle::new([(0, top), (12, top + 12)], colour.filled()))?;
            legend.draw(&Text::new(series.name.as_str(), (18, top + 1), (FONT, 15)))?;
        }
        Ok(())
    }
}
