//! Charts: what each shows (`runs`, `allocations`), and how one is drawn with plotters (`draw`).

pub mod allocations;
mod axis;
mod draw;
pub mod runs;

use std::io;

use plotters::prelude::{BitMapBackend, IntoDrawingArea, RGBColor, SVGBackend, WHITE};

use axis::Axis;

// These stay apart for colour-blind readers, on white and on black.
const BLUE: RGBColor = RGBColor(0x3b, 0x82, 0xd0);
const ORANGE: RGBColor = RGBColor(0xe6, 0x96, 0x1e);
const GREEN: RGBColor = RGBColor(0x14, 0xa0, 0x78);
const PURPLE: RGBColor = RGBColor(0xb0, 0x6f, 0xc8);
const RED: RGBColor = RGBColor(0xdc, 0x46, 0x3c);
const GREY: RGBColor = RGBColor(0x8c, 0x94, 0x9e);
/// A page swaps this for its own text colour.
const INK: RGBColor = RGBColor(0x20, 0x24, 0x2a);
const SERIES: [RGBColor; 6] = [BLUE, ORANGE, GREEN, PURPLE, GREY, INK];

pub struct Chart {
    /// Of its file.
    pub name: &'static str,
    pub title: String,
    body: Body,
}

enum Body {
    Plot { x: Axis, y: Axis, layers: Vec<Layer> },
    Bars(Vec<Bar>),
}

struct Bar {
    label: String,
    bytes: u64,
    colour: RGBColor,
}

/// Marks are named in the legend and never inside the plot, where names could collide.
struct Layer {
    /// Empty for a layer that the legend leaves out.
    label: String,
    colour: RGBColor,
    mark: Mark,
}

type Point = (f64, f64);

enum Mark {
    /// Filled between two heights at each x.
    Band(Vec<(f64, f64, f64)>),
    Whiskers(Vec<(f64, f64, f64)>),
    Line(Vec<Point>),
    /// A line with a dot at each point.
    Measured(Vec<Point>),
    Dashed(Vec<Point>),
    Crosses(Vec<Point>),
}

impl Mark {
    fn is_empty(&self) -> bool {
        match self {
            Self::Band(spans) | Self::Whiskers(spans) => spans.iter().all(|span| span.1 == span.2),
            Self::Line(points) | Self::Measured(points) | Self::Dashed(points) | Self::Crosses(points) => {
                points.is_empty()
            }
        }
    }
}

fn layer(label: impl Into<String>, colour: RGBColor, mark: Mark) -> Layer {
    Layer { label: label.into(), colour, mark }
}

impl Chart {
    fn plot(name: &'static str, title: &str, x: Axis, y: Axis, mut layers: Vec<Layer>) -> Self {
        layers.retain(|layer| !layer.mark.is_empty());
        Self { name, title: crate::run::text::one_line(title), body: Body::Plot { x, y, layers } }
    }
}

#[derive(Clone, Copy)]
pub enum Width {
    Wide = 800,
    Phone = 360,
}

pub fn svg(chart: &Chart, width: Width) -> io::Result<String> {
    let sheet = draw::Sheet::new(chart, width, 1.0);
    let mut svg = String::new();
    sheet.draw(&SVGBackend::with_string(&mut svg, sheet.size()).into_drawing_area())?;
    // Quotes in text are escaped, so this changes only attributes.
    Ok(svg.replace("=\"#20242A\"", "=\"currentColor\""))
}

pub fn png(chart: &Chart) -> io::Result<Vec<u8>> {
    let sheet = draw::Sheet::new(chart, Width::Wide, 2.0);
    let (width, height) = sheet.size();
    let mut pixels = vec![WHITE.0; (3 * width * height) as usize];
    sheet.draw(&BitMapBackend::with_buffer(&mut pixels, (width, height)).into_drawing_area())?;
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Default);
    encoder.write_header()?.write_image_data(&pixels)?;
    Ok(file)
}
