"""All that the author of a study needs: settings, samples, stages, skims, splits and results."""
