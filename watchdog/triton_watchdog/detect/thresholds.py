"""The numbers that decide a verdict, each with its meaning. Times are multiples of `confirm_after`.

They are set on healthy traces: run the benchmarks in docs/figures.md after changing one.
"""

import numpy as np

from triton_watchdog.core.units import DAY, HOUR, KIB, MIB

# When to look, and how closely
TICKS_TO_CONFIRM = 12  # the detector runs this many times in `confirm_after`,
FEWEST_NEW_SAMPLES = 3  # but not before so many samples have come
TICKS_TO_SEEK_RISES = 4
SHORT_WINDOWS = (1 / 4, 1 / 2)  # they give early warning
FIRST_LONG_WINDOW = (
    1.15  # has room for growth that lasts just long enough. Each next is wider by the root of two
)
LOOKS_PER_WIDTH = 6  # at least so many while a window moves on by its own width
BINS, FINE_BINS = 48, 96  # of a window: for gradual growth, and for steps
UPTIME_BINS, WIDENING = 64, 1 / 32  # of the whole uptime: within the growth, and how they widen with age
COUNTED_SHARE = 0.85  # with counts in fewer bins than this, a missing count could pass for an idle model
FLOOR_ROUGHNESS = 0.7  # the floor is read in place of the mean once it is this much smoother
LONGEST_REQUEST = 10  # in seconds. Triton counts a request when it ends, after it has taken its memory
COLLAPSE = 0.5  # with nothing else to go by, losing this share of memory at once is a restart

# Load, in bins
LAGS = np.array([0.5, 2, 6])  # how late memory may follow it
REVIEW_LAGS = np.array([0.6, 2.25, 7.5, 21])  # the same, over the whole uptime
DELAYS = np.array([1 / 16, 1 / 4])  # lags so short that only the rows within a bin show them
FORGOTTEN, LARGEST_EXPONENT = 60, 600  # in lags
REFITS = 4  # of the fit by absolute errors

# Any growth
LEAST_BYTES = 4 * MIB  # a healthy server creeps by one or two
LEAST_SHARE = 1 / 4000  # of the memory in use: GPU allocators round to 2 MiB at a time
FEWEST_BINS = 10  # a window with fewer says nothing
BEYOND_FALLS = 2  # growth counts from this many times the most that the process has freed
FEWEST_RISES = 4  # fewer separate rises are one-offs
START_UP = 0.05  # this first share of the uptime is left out. What follows shows best whether growth slows
YOUNG = 8  # until then a process's pools may still be filling
LONG_PAUSE = 2.25  # times the longest gap between steps. The gaps of a buffer that doubles grow by 2
SUDDEN = 0.7  # a fall is sudden if this much of it comes at once
MOST_SUDDEN_FALLS = 8
QUEUE = 5  # fewer waiting requests are ordinary batching

# Gradual growth. The evidence is the growth over the noise about its fit.
SIGNAL_TO_NOISE = 38  # confirms a leak in a window of `confirm_after`. Wider ones are tried less often,
EASING = 0.18  # so it falls with this power of the width,
LEAST_SIGNAL_TO_NOISE = 16  # down to this
LEAST_NOISE = 4 * KIB
SIZE_FOR_NOISE = 8  # without request counts, growth that doubles the memory may be this much noisier
VISIBLE = 0.65  # this share of the evidence is shown as `growing`
# The share of the unexplained variance that a column must remove to enter the fit.
LOAD_WORTH, STEP_WORTH, SECOND_DRIVER_WORTH = 0.16, 0.4, 0.5
CALM_UNTIL = 4  # a window this wide must rise by its deepest fall; a narrower one by more, in proportion
LARGEST_JUMP = 0.3  # of the growth: three requests that each keep something may be a pool
LEAST_NET_RISE = 0.3  # of the growth: the rest may be hidden by load or undone by steps
STANDARD_ERRORS = 3  # by which a line must stand out from every curve that slows; from load, by one more
BETTER_FIT = 1.2  # curves that slow must leave this many times the error of the line
MOST_OF_THE_GROWTH = 0.7  # the share that the line must hold beside such curves
STEEPER_BEFORE = (1.1, 1.3)  # growth has slowed if it was once this much steeper: without noise, and at most
LARGEST_STEP = 1 / 6  # of the growth, unless the driver jumped too
PAST_BASELINE = 4  # growth far beyond that of the model's last release is confirmed this many times sooner
LATE_ONSET = 2  # how long growth must last if it sets in late and names no model, as a surge does

# The curves of healthy growth, over the whole uptime. Their scales are shares of it.
CEILINGS, LOGARITHMS, ROOTS = 2.0 ** np.arange(-6, 3), np.geomspace(0.0003, 0.3, 4), np.array([0.3, 0.5])
LINE_WORTH, CURVE_WORTH = 0.25, 0.08  # as above. Load counts as a curve here
# Under a square root, the gentlest of them, the first stretch is 1.5 times as steep as the last, and the second 1.2.
STRETCHES = np.array([0.25, 0.5, 0.71, 1])
NEW_MODEL = 3  # times the growth: a jump this large may be one, which warms up from there

# Growth under dips
UNDER_DIPS = 8  # how long it must last
OUTLIER = 2  # a reading is a dip or a spike at this many times the usual distance from its neighbours

# Growth in steps. The evidence is their number, with regular ones counting for more.
STEP_EVIDENCE = 13  # confirms a leak: about 16 steps at random, or 6 regular ones
REGULARITY = 0.6  # how much regular steps gain: those that stray by a tenth of their size count four times
STEP_OVER_NOISE = 4  # a step is this many times the typical change between bins
SPENT_STEPS = 3  # that are no evidence: they fix the start, the rate and the choice of clock
KEEPS_PACE = 0.9  # the later half grows at least at this share of the mean pace

# The cause
RULED_OUT = 1.5  # a driver of gradual growth is dropped at this many times the best one's squared error
PER_COLUMN = 1.15  # and at this much more for each column that was chosen to suit the best
MINOR_TERM = 0.1  # a driver behind less of the growth than this is not reported
RULED_OUT_LOG_ODDS = 4  # a driver of steps is dropped when it is this much less likely than the best
EVEN = 0.9  # traffic whose lowest rate is this share of its highest cannot be told from time
DOMINANT = 0.75  # of two leaking models, one is the suspect if it is behind this share of the growth

# The rate
ALMOST_A_DAY, MOST_DAYS = 0.9 * DAY, 7  # of traffic, to know a usual day
LEAST_DOUBT = 0.1  # as a share of the rate: tomorrow's traffic is never quite today's
SPED_UP = 2  # over this many times its pace, a leak is fitted again

# The end of a leak
KEPT_UP = 0.6  # under this share of its pace, it has slowed, and its rate follows
STOPPED = 0.3  # it surely grows at less than this share of its pace
LONGEST_WAIT = 8  # the longer it has lasted, the longer it must pause, up to this
QUIET_NIGHT = 48  # or this without request counts. A new process that stays flat so long is cleared too
UNDONE = 0.6  # a process that frees this share of the growth by itself was not leaking it

# The recent pace
LEVELS = 64  # in gradual growth, each of so many levels that is passed counts as one rise
WARM_UP = 0.15  # this first share of the uptime says nothing of the size of later rises
HORIZON = 4  # it is extended to at most this many times as long as the growth has lasted
NEAR = 6 * HOUR  # in seconds, whatever `confirm_after` is: a leak's rate is always trusted this far
STEADY = 1 / 3  # growth with this share in its later half is shown as `growing`

# Retention
RETAINED_BYTES = 16 * MIB  # less is not worth a finding
RETAINED_IN_STEPS = 0.01  # nor are steps under this share of the memory in use
RETAINED_GRADUALLY = 0.25  # nor is a warm-up under this share of the level after loading
STEP_ROWS = 3  # a rise that takes more rows is a ramp, unless a queue was building
MOST_OF_A_RISE = 0.8  # what creeps in after this share does not count as rising
SETTLED = 2 / 3  # how long the last step must have held
AROUND_A_STEP = 1 / 3  # the span in which load is measured before a step
BUSIER = 1.5  # a model whose traffic has stayed this much higher may simply be using the memory

# Backlog
QUEUE_BINS = 12  # wide enough that memory may run a little ahead of the count, or behind it
QUEUE_LAGS = (0, 0.5, 1)  # in bins: a queue estimated from finished requests is late by their latency
FOLLOWS_QUEUE = 0.8  # the cosine between changes of memory and changes of the queue
STALLED = 1 / 3  # how long no request may complete before a queue is no backlog
NEVER_DRAINS = 4  # how long a queue may grow before its memory counts as growth
