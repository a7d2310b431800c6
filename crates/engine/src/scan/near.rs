//! Carrying out `$near`: a search of ever wider rings.
//!
//! Each ring reads the cells that cover a disc, less those already read, and queues what it finds by
//! distance. Whatever lies within the disc is then known to be next. Points are measured from their entries,
//! so only the documents that are returned get fetched.

use std::sync::Arc;

use pulkdb_pipeline::{Cursor, Flow, Progress, Run, Sink};
use pulkdb_search::geo::{Geometry, Surface};
use pulkdb_storage::{Direction, Position};
use pulkdb_value::{Context, Document, Meta, Result, Row, ValueRef, doc};
use smallvec::SmallVec;

use super::Target;
use super::ranked::{Candidate, Queue, for_each_entry};
use super::seen::Seen;
use crate::Txn;
use crate::index::{ArrayDepths, decode_point, for_each_location, off_grid};
use crate::plan::{IndexPlan, Interval, Intervals, NearPlan, Query};

/// How many entries on each side of the centre tell the density around it.
const SAMPLE: usize = 8;
/// How many rows the first ring aims at, at most.
const FIRST_RING: u64 = 128;
/// No ring is narrower than this share of the whole surface.
const NARROWEST: f64 = 1e-8;

pub(super) struct NearScan {
    target: Target,
    plan: NearPlan,
    queue: Queue,
    /// Everything up to this distance has been queued; negative at first.
    reached: f64,
    unread: Intervals,
    /// A document can have several entries, or move outwards while the cursor waits.
    seen: Seen,
    started_at: Position,
    wanted: u64,
    with_distances: bool,
}

impl NearScan {
    pub fn new(target: Target, plan: NearPlan, query: &Query) -> Self {
        Self {
            started_at: target.checked,
            target,
            plan,
            queue: Queue::new(query.limit),
            reached: -1.0,
            unread: Intervals::everything(),
            seen: Seen::default(),
            wanted: query.limit.unwrap_or(FIRST_RING).min(FIRST_RING),
            with_distances: query.with_scores,
        }
    }

    fn scan_of(&self, cells: Intervals, direction: Direction) -> IndexPlan {
        let mut scan = IndexPlan { direction, ..self.plan.scan.clone() };
        scan.bounds[self.plan.at] = Some(cells);
        scan
    }

    /// A radius that should hold the rows wanted, judged by the centre's neighbours in the index.
    fn first_radius(&self, txn: &Txn, run: Run) -> Result<f64> {
        let NearPlan { scan, at, surface, near, .. } = &self.plan;
        if let Surface::Plane(grid) = *surface
            && !near.is_spherical()
            && !grid.contains(near.center)
        {
            return Err(off_grid(16433, grid, doc! { "0": near.center.x, "1": near.center.y }));
        }
        // If the fields before it leave the cells unordered, every ring would read all the entries.
        if !scan.bounds[..*at].iter().all(|bounds| bounds.as_ref().is_some_and(Intervals::are_points)) {
            return Ok(f64::INFINITY);
        }
        let (center, mut distances, mut entries) = (surface.cell(near.center).key(), Vec::new(), 0);
        for (keys, direction) in
            [(center..=i64::MAX, Direction::Forward), (i64::MIN..=center, Direction::Backward)]
        {
            let enough = entries + SAMPLE;
            for_each_entry(
                txn,
                run,
                &self.scan_of(Interval::of_bits(keys).into(), direction),
                |_, _, value| {
                    distances.extend(self.plan.distance_of_entry(value));
                    entries += 1;
                    Ok(entries < enough)
                },
            )?;
        }
        distances.sort_by(f64::total_cmp);
        Ok(match distances.get(SAMPLE - 1).or(distances.last()) {
            _ if entries < SAMPLE => f64::INFINITY,
            Some(distance) => near.min_distance + distance * (self.wanted as f64 / SAMPLE as f64).sqrt(),
            None => near.min_distance + near.horizon(*surface) * NARROWEST.sqrt(),
        })
    }

    fn read_ring(&mut self, txn: &Txn, run: Run) -> Result<()> {
        let NearPlan { scan, at, surface, near, .. } = &self.plan;
        let horizon = near.horizon(*surface);
        let radius = if self.reached < 0.0 { self.first_radius(txn, run)? } else { self.reached * 2.0 };
        let radius = radius.max(horizon * NARROWEST).min(near.max_distance);
        let disc = match radius < horizon {
            true => Intervals::of_cells(&near.covering(*surface, radius), &scan.index.fields[*at]),
            false => Interval::of_bits(i64::MIN..=i64::MAX).into(),
        };
        let ring = self.scan_of(disc.intersect(&self.unread), Direction::Forward);
        self.unread = self.unread.intersect(&disc.complement());
        self.reached = if radius < horizon { radius } else { near.max_distance };

        for_each_entry(txn, run, &ring, |_, record, value| {
            if self.seen.insert(record)? {
                let distance = match self.plan.distance_of_entry(value) {
                    None => {
                        txn.examined.add(0, 1);
                        let document = txn.record(&self.target.collection, record)?.unwrap_or_default();
                        self.plan.nearest(&document, run.cx)?.map(|(distance, _)| distance)
                    }
                    known => known,
                };
                let rank =
                    distance.filter(|distance| (near.min_distance..=near.max_distance).contains(distance));
                self.queue.extend(rank.map(|rank| Candidate { rank, record }))?;
            }
            Ok(true)
        })
    }
}

impl NearPlan {
    fn distance_of_entry(&self, value: &[u8]) -> Option<f64> {
        let point = decode_point(value).filter(|_| self.scan.index.located_field() == Some(self.at))?;
        self.near.distance_to_point(point)
    }

    /// The document's nearest location, and its distance.
    fn nearest<'a>(&self, document: &'a Document, cx: &Context) -> Result<Option<(f64, ValueRef<'a>)>> {
        let mut nearest: Option<(f64, ValueRef)> = None;
        let mut measure = |location: ValueRef<'a>| -> Result<bool> {
            let Some(geometry) = Geometry::read(location, Some(cx))? else { return Ok(false) };
            let distance = self.near.distance_to(&geometry);
            if let Some(distance) =
                distance.filter(|&distance| nearest.is_none_or(|(best, _)| distance < best))
            {
                nearest = Some((distance, location));
            }
            Ok(true)
        };
        let (root, path) = (ValueRef::Document(document.as_ref()), &self.scan.index.fields[self.at].path);
        let mut locations = SmallVec::<ValueRef, 2>::new();
        for_each_location(root, path, 0, &mut ArrayDepths::default(), &mut |found| locations.push(found));
        for location in locations {
            if !measure(location)?
                && let Some(list) = location.as_array()
            {
                list.iter().try_for_each(|item| measure(item).map(drop))?;
            }
        }
        Ok(nearest)
    }
}

impl Cursor for NearScan {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        let txn = self.target.enter(run, self.plan.scan.index.space)?;
        let stale = txn.position() != self.started_at;
        loop {
            let (plan, with_distances) = (&self.plan, self.with_distances);
            let admit = |Candidate { rank, record }, document: Document| {
                run.cx.check()?;
                if (stale || !plan.scan.exact) && !plan.filter.matches(&document, run.cx)? {
                    return Ok(None);
                }
                let mut meta = None;
                if stale || with_distances {
                    // A document that has moved since it was queued has lost its place.
                    let Some((_, location)) =
                        plan.nearest(&document, run.cx)?.filter(|(distance, _)| *distance == rank)
                    else {
                        return Ok(None);
                    };
                    let distance = plan.near.reported(rank).into();
                    meta = Some(Arc::new(vec![
                        (Meta::GeoNearDistance, distance),
                        (Meta::GeoNearPoint, document.share(location)),
                    ]));
                }
                Ok(Some(Row { document, record, meta }))
            };
            if self.queue.deliver(txn, &self.target, self.reached, admit, sink)? == Flow::Stop {
                return Ok(Progress::Paused);
            }
            if self.reached >= self.plan.near.max_distance {
                return Ok(Progress::Exhausted);
            }
            self.read_ring(txn, run)?;
        }
    }
}
