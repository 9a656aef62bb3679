_target_: chimes_sampler.NoRepeats
temperature: null
