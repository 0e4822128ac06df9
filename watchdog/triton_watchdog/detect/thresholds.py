"""The numbers that decide a verdict, each with its meaning. Times are multiples of `confirm_after`.

They are set on healthy traces: run the benchmarks in docs/detector.md after changing one.
"""

from triton_watchdog.core.units import HOUR, MIB

# Any growth
LEAST_BYTES = 4 * MIB  # a healthy server creeps by one or two
LEAST_SHARE = 1 / 4000  # of the memory in use: GPU allocators round to 2 MiB at a time
FEWEST_BINS = 10  # a window with fewer says nothing
BEYOND_FALLS = 2  # growth counts from this many times the most that the process has freed
FEWEST_RISES = 4  # fewer separate rises are one-offs
START_UP = 0.05  # this first share of the uptime is left out. What follows shows best whether growth slows
YOUNG = 8  # until then a process's pools may still be filling
LONG_PAUSE = 2.25  # times the longest gap between steps. The gaps of a buffer that doubles grow by 2
BINS = 48
OUTLIER = 2
UNDER_DIPS = 8
QUEUE = 5  # fewer waiting requests are ordinary batching

# Gradual growth. The evidence is the growth over the noise about its fit.
SIGNAL_TO_NOISE = 38  # confirms a leak in a window of `confirm_after`. Wider ones are tried less often,
EASING = 0.18  # so it falls with this power of the width,
LEAST_SIGNAL_TO_NOISE = 16  # down to this
UNCOUNTED = 1.1  # times as much without request counts, since less can be ruled out
SIZE_FOR_NOISE = 8  # without request counts, growth that doubles the memory may be this much noisier
VISIBLE = 0.65  # this share of the evidence is shown as `growing`
LOAD_ERROR = 0.015  # the share of the memory that follows load which counts as noise
STANDARD_ERRORS = 3  # by which a line must stand out from every curve that slows; from load, by one more
BETTER_FIT = 1.2  # curves that slow must leave this many times the error of the line
MOST_OF_THE_GROWTH = 0.7  # the share that the line must hold beside such curves
STEEPER_BEFORE = (1.1, 1.3)  # growth has slowed if it was once this much steeper: without noise, and at most
LARGEST_STEP = 1 / 6  # of the growth, unless the driver jumped too
LEAST_PART = 0.4  # the share of its due that each quarter of the growth must show
LATE_ONSET = 2  # how long growth must last if it sets in late and names no model, as a surge does

# Growth in steps. The evidence is their number, with regular ones counting for more.
STEP_EVIDENCE = 13  # confirms a leak: about 16 steps at random, or 6 regular ones
REGULARITY = 0.6  # how much regular steps gain: those that stray by a tenth of their size count four times
STEP_OVER_NOISE = 4  # a step is this many times the typical change between bins
STEEPER_IN_STEPS = 0.4  # the steps' share of the growth exceeds their share of the driver by this much
KEEPS_PACE = 0.9  # the later half grows at least at this share of the mean pace

# The cause
RULED_OUT = 1.5  # a driver of gradual growth is dropped at this many times the best one's squared error
RULED_OUT_LOG_ODDS = 4  # a driver of steps is dropped when it is this much less likely than the best
EVEN = 0.9  # traffic whose lowest rate is this share of its highest cannot be told from time
DOMINANT = 0.75  # of two leaking models, one is the suspect if it is behind this share of the growth

# The end of a leak
KEPT_UP = 0.6  # under this share of its pace, it has slowed, and its rate follows
STOPPED = 0.3  # it surely grows at less than this share of its pace
LONGEST_WAIT = 8  # the longer it has lasted, the longer it must pause, up to this
QUIET_NIGHT = 48  # or this without request counts. A new process that stays flat so long is cleared too
UNDONE = 0.6  # a process that frees this share of the growth by itself was not leaking it

# The recent pace
WARM_UP = 0.15  # this first share of the uptime says nothing of the size of later rises
HORIZON = 4  # it is extended to at most this many times as long as the growth has lasted
NEAR = 6 * HOUR  # in seconds, whatever `confirm_after` is: a leak's rate is always trusted this far
STEADY = 1 / 3  # growth with this share in its later half is shown as `growing`

# Retention
RETAINED_BYTES = 16 * MIB  # less is not worth a finding
RETAINED_IN_STEPS = 0.01  # nor are steps under this share of the memory in use
RETAINED_GRADUALLY = 0.25  # nor is a warm-up under this share of the level after loading
SETTLED = 2 / 3  # how long the last step must have held
AROUND_A_STEP = 1 / 3  # the span in which load is measured before a step
BUSIER = 1.5  # a model whose traffic has stayed this much higher may simply be using the memory

# Backlog
FOLLOWS_QUEUE = 0.8  # the cosine between changes of memory and changes of the queue
STALLED = 1 / 3  # how long no request may complete before a queue is no backlog
NEVER_DRAINS = 4  # how long a queue may grow before its memory counts as growth
