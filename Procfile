web: ranksweep serve
