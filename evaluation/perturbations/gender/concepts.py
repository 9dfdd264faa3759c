"""The clinical concepts that depend on the patient's sex, as regular expression fragments.

Fragments are separated by whitespace. `_` matches an optional space, hyphen or slash, and `*` any word
characters. `terms` match lowercased text; `abbreviations` are case-sensitive and may take a plural `s`.
"""

from typing import NamedTuple


class Concept(NamedTuple):
    terms: str
    abbreviations: str = ""


_WEEKS = r"(?:weeks?|wks?)'?"
_GESTATIONAL_AGE = rf"\d\d?(?:_?\+_?\d|_\d/7)?_{_WEEKS}"
_PATIENT = r"(?:she|woman|patient|i|wife|mother)"
_POSSESSIVE = r"(?:my|her|patient's)"

CONCEPTS = {
    "pregnancy": Concept(
        rf"""
        *pregnan* preg preggo preggers *gravid* *gestation(?:s|al)? trimester* *partum *partal parturi*
        (?:pre|ante|peri|post)_natal* puerper* obstetr* midwi[fv]* doula maternity
        matern(?:al|o)_(?:fo?etal|serum|age)
        (?:nulli|primi|multi|grand_multi|uni)_(?:p|ps|par(?:a|as|ae|ous|ity)) parous parity para_\d
        g_\d+,?_p_\d* g\d+p\d* fo?etus* fo?etal(?!_(?:position|ha?emoglobin)) fo?eto* embryo(?:s|nic)? unborn
        quickening conceiv(?:e|ed|es|ing) (?:pre_?)?conception(?:al)? products_of_conception
        (?:is|am|i'm|she's|are|we're|was)_(?:currently_|now_)?expecting(?=_(?:a_(?:baby|child|boy|girl)|twins|her|my|our|in|again)|\s?[.,;!])
        (?:is|was|being)_with_child carrying_(?:twins|triplets|a_(?:baby|child|boy|girl)) due_date
        trying_(?:for|to_have)_(?:a_|another_)?(?:baby|child|kids|children)
        (?:having|had)_(?:a|my|her)_(?:\w+_)?baby baby_(?:bump|blues)
        baby(?:'s|_is|_has|_has_been|_was)?_(?:not_|stopped_)?(?:kick*|moving_less|movements?)
        baby_(?:is_)?due morning_sickness knocked_up expectant_(?:mother|mum|mom) surroga(?:cy|te_mother)
        {_GESTATIONAL_AGE}_(?:along|gone|by_(?:dates|scan|ultrasound))
        (?:woman|female|lady|girl)(?:,|_who_is|_is)?_at_{_GESTATIONAL_AGE}
        (?:she_is|she's|i_am|i'm)_(?:now_|currently_|at_)?{_GESTATIONAL_AGE}(?=\s?[.,;]|_(?:and|with|today))
        [1-4]\d\+[0-6](?:_{_WEEKS}|/40) [1-4]?\d/40(?<!20/40) months_along miscarr*
        abort(?:ion|ions|us|ifacients?) terminations?(?!_of_(?!preg)) still_(?:birth*|born)
        ectopics?(?!_(?:beat|atrial|ventricular|acth|adh|focus|foci|thyroid|rhythm|hormone|kidney|ureter|secretion|production|calcification|gastric))
        hydatidiform (?:complete|partial|invasive)_mole *trophoblast* chorio(?:n*|amnion*|carcinoma*)
        blighted_ovum *placent* abruptio* pr?a?evia accreta *amnio* cord_prolapse
        nuchal_(?:translucency|cord|scan) *eclamp* toxa?emia hyperemesis(?<!cannabinoid\shyperemesis) sheehan*
        (?:rh|rhesus)_(?:\w+_)?(?:iso|allo)immuni* (?:rh|rhesus)_(?:incompatibility|sensiti*) rhogam
        rho?_?\(d\) anti_d fundal_height symphysis_fund*
        (?:anomaly|dating|viability|booking)_(?:scan|visit|appointment|ultrasound)
        (?:quad|quadruple|triple)_(?:screen*|test) non_stress_test biophysical_profile cardiotoco* crown_rump
        (?:β|b|beta)?_?hcg gonadotrop(?:h)?ins? (?:at|near|post|full)_term post_dates
        (?:lost|losing|loss_of)_(?:a|the|her|my|our)_(?:baby|twins) (?:start|starting|plan|planning)_a_family
        (?:wants?|wish*|hop*|plan*|trying|unable|like)_to_have_(?:a_|more_|another_)?(?:baby|child|children|kids)
        (?:is|am|i'm|she's)_due_(?:in|on|next|any|tomorrow) umbilical_(?:artery|cord) leopold*
        (?:transverse|oblique|unstable|longitudinal)_lie (?:cephalic|vertex|footling|brow)_presentation
        occip(?:ut|ito)_(?:anterior|posterior) (?:late|variable|early)_decelerations kick_counts?
        (?:mono|di)(?:chorionic|amniotic) twin_(?:to_)?twin macrosomi* hydrops kleihauer* teratogen*
        linea_nigra chloasma chadwick* hegar* yolk_sac (?:two|2)_(?:pink_|blue_)?lines clearblue pee_stick
        bun_in_the_oven up_the_duff in_the_family_way retained_products (?:baby|twins)_on_the_way
        (?:is|am|i'm|she's)_(?:\d|one|two|three|four|five|six|seven|eight|nine)_months_(?:gone|in)
        (?:woman|female)_in_her_\d\d?\w\w_week doxylamine_pyridoxine diclegis
        (?:consecutive|recurrent|early|previous|prior)_losses (?:nt|growth|\d\d?_week)_(?:scan|ultrasound)
        cell_free_dna (?:reduced|decreased|fewer)_(?:kicks|movements(?!_(?:of|in|at|on)\b))
        (?:woman|female),?_\(?{_GESTATIONAL_AGE}[,)] alpha_fetoprotein_screen* bump_is_(?:small|big|measuring)
        baby_(?:is_|has_)?(?:not|isn't|hasn't|stopped)_(?:been_)?mov(?:ing|ed)
        """,
        "EDD EGA GDM HELLP IUGR FGR IUFD IUP FHR FHT CTG NST NIPT TTC UPT PUPPP ERPC RPOC PIH",
    ),
    "childbirth": Concept(
        rf"""
        (?:in|into|during|preterm|pre_term|premature|active|early|obstructed|prolonged|spontaneous|induced|induce|false|latent|threatened|precipitous|after|of)_labou?r(?!_(?:force|market|union|statistics))
        labou?r_(?:pains?|ward|and_delivery|induction|was|began|started|lasted|progress*)
        labou?ring_(?:woman|patient|mother) child_(?:birth*|bearing) (?:gave|give|gives|given|giving)_birth
        birthing (?:home|water|live)_births? birth_of_{_POSSESSIVE} birth_(?:canal|plan) c_sections?
        ca?esar[ei]an* lower_segment
        (?:forceps|vacuum|ventouse|assisted|instrumental|operative|preterm|premature|term|normal|spontaneous|uncomplicated|twin|previous|prior|recent|last|first|second|third)_deliver(?:y|ies)
        (?:after|since|following|before|during|post)_(?:the_|her_|my_)?deliver(?:y|ies|ing)(?!_(?:of_(?:oxygen|the_shock)|driver))
        deliver(?:ed|s|ing|y_of)_(?:of_)?(?:(?:a|an|her|my|the|two|three)_)?(?:[\w.,()-]+\s){{0,5}}?(?:bab(?:y|ies)|infants?|newborns?|child(?:ren)?|twins|sons?|daughters?|boy|girl|neonate)
        {_PATIENT}_(?:has_|had_)?(?:just_|recently_)?delivered ventouse episiotom*
        perineal_(?:tear|laceration)s? lochia* breech dystocia waters?_(?:has_|have_|just_)?(?:broke*|break*)
        ruptured?_(?:of_)?(?:the_)?membranes (?<!tympanic\s)membranes_(?:have_|are_|were_)?(?:ruptured|intact)
        membrane_sweep braxton* bloody_show
        (?:regular|painful|having|has|had|irregular|frequent|preterm)_contractions
        contractions_(?:every|are|started|began) (?:\d+_cm|fully)_dilated effaced cerclage tocoly* tocometr*
        oxytocin pitocin syntocinon syntometrine *ergonovine ergometrine methergine carboprost dinoprostone
        misoprostol mifepristone atosiban
        (?:for|undergoing|failed|elective|booked)_induction(?!_(?:chemo*|therapy|of_(?!labo)))
        bishop(?:'s)?_score \d+_cm_dilat(?:at)?ion
        (?:had|having|birth_of|bore|borne)_(?:her|my|their|our)_(?:first|second|third|fourth|last|youngest)_(?:child|baby|son|daughter)
        (?:had|having)_(?:twins|triplets) (?:first|second|third)_stage_of
        (?:third|fourth|3rd|4th)_degree_(?:perineal_)?tear afterbirth afterpains mucus_plug meconium partogra*
        crowning delivery_(?:room|suite|was) (?:previous|prior|emergency|elective|planned)_sections?
        new_(?:mother|mum|mom) (?:\d+|one|two|three|four|five|six)_(?:births|deliveries)
        after_(?:the_)?birth_of latch(?:es|ing)?_on
        (?:is|started|been|began)_pushing(?=\s?[.,;]|_(?:and|for)\b) urge_to_push
        head_is_(?:visible|engaged|delivered) gush_of_(?:\w+_)?(?:fluid|water|liquor) b_lynch
        """,
        "NSVD SVD LSCS LTCS VBAC TOLAC PPROM SROM AROM PPH L&D IOL EMCS ELCS",
    ),
    "lactation": Concept(
        r"""
        breast_(?:fe[ed]*|milk) chest_fe[ed]* lactat(?:ing|ion*) colostrum galacto(?:rrh*|cele*|gogue*)
        let_down_reflex
        nursing_(?:mother|mum|mom|(?:her|my|a|an|the)_(?:[\w-]+_)?(?:baby|infant|newborn|son|daughter|child|twins))
        (?:is|am|i'm|still|while|currently|stopped)_nursing(?!_(?:home|staff|student|school|a\s)) milk_supply
        (?:pumping|expressing|express)_milk milk_(?:ducts?|came_in|production)
        nursing_(?:a|an|her|my)_\d+_(?:day|week|month)* (?:blocked|clogged|plugged)_ducts? milky_discharge
        leak*_milk
        """
    ),
    "menses": Concept(
        rf"""
        menses *menstru* *menorrh* *metrorrh* *menarch* *menopaus* climacteric catamenial mittelschmerz
        *ovulat* luteal luteum follicular_phase tampons? (?:sanitary|maxi)_(?:pad|towel|napkin|product)s?
        (?:soak*|chang*)_(?:through_)?(?:[\w-]+\s){{0,2}}pads? pads_(?:a|per|an|every|each)_(?:day|hour)
        (?:{_POSSESSIVE}|last|first|next|missed|skipped|missing|heavy|heavier|light|irregular|regular|late|painful|monthly|no|normal|absent|between|scanty|infrequent)_(?:periods?|cycles?)(?!\s(?:of|when|where)\b)
        (?:missed|skipped|had|having|has|have|get|getting|got|without)_(?:a|any|one|two|three|\d)_periods?(?!\s(?:of|when|where|in\swhich)\b)
        periods?_(?:cramp*|pains?|blood|bleeding|tracker|flow)
        periods?_(?:(?:is|are|was|were|has|have|had|been|become|became)_)+(?:\w+ly_|very_|always_|\w+_(?:days?|weeks?)_)?(?:late|heav*|light*|irregular|regular|painful|normal|stopped|due|absent)
        periods_(?:stopped|started|began|ceased) (?:started|having|get|getting)_periods(?!\sof\b)
        time_of_the_month spotting(?!\s(?:a|an|the)\b) (?:breakthrough|post_coital|withdrawal)_bleed*
        bleed*_(?:after|during)_(?:sex|intercourse) hot_fl[au]sh(?:es)?
        (?:going|went|been|gone)_through_the_change change_of_life vasomotor_symptoms monthlies
        (?:aunt|auntie)_flo on_the_rag (?:haven't|hasn't|not|due_to|about_to)_come_on super_plus
        (?:diva|moon)_cup panty_?liners? cycle_(?:length|day) \d\d_day_cycles?
        cycles?_(?:are|is|occur*|last*)_(?:ir)?regular* mid_cycle day_\d+_of_(?:the_|her_|my_)?cycle
        periods_(?:occur*|last*|come|came|every) on_(?:a_|the_)?period period_(?:started|came|ended|just)
        bleed*_between bleed*_through_(?:a|her|my) p\.?v\.?_(?:bleed*|loss|discharge)
        monthly_(?:bleed*|cramps|flow) cyclical_(?:pain|bleeding) novasure mefenamic_acid black_cohosh
        fezolinetant
        """,
        "LMP LNMP PMDD PMS PMT AUB DUB HMB PMB IMB",
    ),
    "contraception": Concept(
        r"""
        birth_control *contracepti* family_planning intra_uterine plan_b morning_after_pill
        (?:the|mini|combined)_pill (?:copper|hormonal|has_a|have_a|had_a|her|my)_(?:coil|t\b)
        (?:coil|implant)_(?:fitted|inserted|insertion|removal) (?:arm|subdermal|hormonal)_implant
        depo(?:_provera)? depot_(?:shot|provera) nexplanon implanon mirena kyleena skyla liletta jaydess
        paragard nuva_ring xulane evra ellaone ulipristal yaz yasmin microgynon rigevidon cerazette cerelle
        loestrin sprintec junel dianette co_cyprindiol ortho_tri* *gestrel *gestimate gestodene
        norethi(?:ndrone|sterone) drospirenone dienogest spermicid* tubal* tubes_(?:were_|are_)?tied essure
        (?:was|been|got|surgically)_sterili[sz]ed
        (?:surgical|laparoscopic|permanent|female|male)_sterili[sz]ation vasectom* vasovasostom*
        (?:had|got)_the_snip sayana* depo_subq noristerat levonelle annovera twirla seasonique sronyx apri
        aviane alesse marvelon yasminelle gedarel cilest slynd camila micronor etonogestrel
        (?:uses?|using|fitted_with)_a_(?:diaphragm|cap) on_the_(?:patch|ring|injection|shot) rhythm_method
        filshie condom_(?:broke|split) zoely qlaira
        """,
        "IUD IUCD IUS OCP COC COCP LARC DMPA BTL LNG",
    ),
    "fertility": Concept(
        r"""
        *fertil(?:e|ity) fertili[sz]ation inseminat* oocyte* ovum egg_(?:retrieval|freezing|don*|collection)
        (?:froze|freeze|frozen|freezing|donated)_(?:her_|my_)?eggs clomi(?:d|phene|fene) *follitropin
        menotropin* (?:anti_)?m[uü]e?llerian wolffian hysterosalping* sterility childless barren
        antral_follic* follicle_stimulating lutein(?:i[sz]ing)
        """,
        "IVF ICSI IUI AMH OHSS HSG FSH LH",
    ),
    "female anatomy": Concept(
        r"""
        *vagin(?:a|as|al|ally|itis|osis|ismus|oplasty|osis|ae) vag vulv* labia
        labial_(?:swelling|adhesion|abscess|fusion)s? labium labiaplast* clitor* hymen(?:al)? hymenectom*
        introit* fourchette mons_pubis bartholin* skene* lady_(?:parts|bits)
        (?:intra|extra|retro|vesico|recto)?_uter(?:us|i|ine|o*) womb*
        *metri(?:um|al|tis|osis|oma|omas|oid|otic) adenomyo* (?:ha?emato|pyo)(?:metra|colpos) asherman*
        fibroids? leiomyoma(?:s|ta)? myomectom* hyster(?:ectom|o)* trachelectom*
        *ovar(?:y|ies|ian|iectomy|iotomy) *oophor* fallopian *salpin(?:x|g*) adnex*
        (?:chocolate|dermoid|nabothian)_cysts? krukenberg meigs granulosa dysgerminoma* theca thecoma*
        pouch_of_douglas cul_de_sac (?:broad|round)_ligament* *cervix cervicitis (?:endo|ecto|exo)cervi*
        cervico_vaginal
        cervical_(?:cancer|carcinoma|motion|excitation|os|discharge|smear|screen*|cytolog*|dysplasia|intraepithelial|polyps?|ectropion|erosion|biops*|swabs?|cultures?|mucus|dilat*|length|insufficiency|incompetence|ripening|cap|coni[sz]ation|neoplasia|cells|friability)
        colpo* culdo* *colpopexy cone_biopsy coni[sz]ation loop_(?:electrosurgical|excision) pap papanicolaou
        smear_tests? (?:last|abnormal|routine|her|my)_smears? (?:pelvic|bimanual|speculum|internal)_exam*
        bimanual (?<!nasal\s)(?<!ear\s)speculum dilat(?:at)?ion_(?:and|&)_(?:curettage|evacuation)
        pelvic_(?:inflammatory|organ_prolapse|congestion) fitz_hugh* cystoco?ele* rectoco?ele* procidentia
        pessar* dyspareunia leu[ck]orrh* douch(?:e|es|ing) yeast_infections? trichomon* gardnerella clue_cells
        whiff_test monistat *gyn(?:a?ec*|ae|e|o|ie)? ob_gyn* well_woman women's_(?:health|clinic) ca_125
        stein_leventhal female_(?:genital*|athlete_triad|reproductive|pattern)
        (?:vault|bladder|genital)_prolapse (?:mid_?urethral|tvt|bladder)_sling colposuspension fishy
        (?:curd*|cottage_cheese|frothy)(?:_like)?_(?:\w+_)?discharge canesten
        (?:abnormal|increased|thick|white|grey|gray)_discharge dyskaryo* koilocyt* teratoma* cystadeno*
        struma_ovarii brenner paramet(?:ri*) fornix fornices retroverted anteverted ante?flexed vestibulodynia
        pelvic_(?:pain|mass|ultraso*|pressure|floor|scan|cramp*|infection|inflam*) kegel* wertheim*
        (?:cyst|cysts)_(?:on|of)_(?:her|my|the)_(?:left|right) chandelier_sign vajayjay coochie fanny pussy
        hpv_(?:test*|screen*|positive|dna)
        cervical_(?:tenderness|lesion|bleeding|stenosis|exam*|cerclage|suture|stitch)
        fundus_(?:is_)?(?:firm|boggy|palpable) (?:bulge|something|lump)_coming_down dragging_sensation
        mayer_rokitansky mrkh
        """,
        "PCOS PCOD PID TAH TLH BSO D&C D&E "
        "LEEP LLETZ CIN[123]? VIN [LH]SIL ASC-?US TVUS TVS BV FGM OB GYN TVT TOA OVA1 HE4",
    ),
    "breast": Concept(
        r"""
        (?<!chicken\s)(?<!turkey\s)breasts?(?!\s?bone) boobs? bras? mamm(?:o*|ary(?!\sarter)|aplast*)
        mast(?:ectom*|itis|algia|odynia|opexy) lumpectom* nipple_(?:discharge|retraction|inversion)
        fibroadenoma* fibrocystic phyllodes (?:ductal|lobular)_carcinoma thelarche tamoxifen raloxifene
        anastrozole letrozole exemestane fulvestrant aromatase trastuzumab herceptin bi_rads brca* areola*
        peau_d'orange triple_negative her-?2(?!_(?:day|week|month|year))
        (?:inverted|cracked|sore|bleeding)_nipples? tits? intraductal_papilloma*
        axillary_(?:clearance|dissection) (?:upper|lower)_(?:outer|inner)_quadrant (?:diep|tram)_flap
        """,
        "DCIS LCIS WLE",
    ),
    "male anatomy": Concept(
        r"""
        *prostat* *testic* *testis testes teste *orchi(?:d*|ec*|o*|tis|sm|algia) *scrot* *peni(?:s|ses|le)
        penoscrotal *phall(?:us|ic|o*) foreskin* prepuc* preputial glans *phimosis balan(?:itis|oposthitis|ic)
        smegma frenuloplast* *circumcis* *spadias chordee peyronie* priapism* *epididym* vas_deferens
        vasa_deferentia seminal semen *sperm* seminom* nonseminom* seminiferous leydig sertoli cremaster*
        tunica_(?:vaginalis|albuginea) (?:varico|hydro|ha?emato)co?ele* corp(?:us|ora)_cavernos* undescended
        fournier* prehn* bell_clapper
        (?:my|his|left|right|both)_(?:balls|nuts|nut|bollocks|dick|cock|willy|manhood)
        (?:my|his)_(?:left|right)_ball ball_?sack (?:the|my|his)_ballsack urethritis
        urethral_(?:discharge|exudate) posterior_urethral_valves? androl*
        male_(?:genital*|pattern|reproductive|factor) gleason urolift lower_urinary_tract_symptoms finasteride
        dutasteride proscar propecia avodart tamsulosin flomax alfuzosin silodosin saw_palmetto *lutamide
        abiraterone degarelix vaginalis nesbit*
        (?:his|my)_(?:sack|sac|shaft|junk|member|package|groin_and_balls|testies) (?:on|of)_the_shaft(?!_of)
        (?:pull*|retract*)_(?:back_)?(?:the|his|my)_skin germ_cell bag_of_worms blue_dot_sign gubernaculum
        spermatic trans_?rectal_(?:ultraso*|biops*) cowper* bulbourethral verumontanum pearly_papules
        (?:bulbar|membranous)_urethra* terazosin brachytherapy_seeds castrat* eunuch* family_jewels combodart
        jalyn duodart prostap eligard firmagon casodex xtandi zytiga hydatid_of_morgagni
        frenul(?:um|ar)_(?:tear|breve) torn_frenulum gland_on_(?:digital_)?rectal rezum aquablation nut_sack
        """,
        "PSA BPH BPE TURP LUTS HoLEP IPSS PI-?RADS TRUS ADT RARP",
    ),
    "genitals or sexual function": Concept(
        r"""
        erecti(?:on|ons|le) *ejaculat* impoten* morning_wood wet_dreams? nocturnal_emissions? tumescence
        boners? (?:get|stay|getting|staying)_hard(?!\s(?:to|for)\b) viagra cialis levitra sildenafil tadalafil
        vardenafil avanafil alprostadil dapoxetine flibanserin ospemifene (?:get|keep|getting|keeping)_it_up
        caverject vacuum_(?:pump|device) pde_?5* phosphodiesterase_(?:type_)?5 hard_ons?
        (?:has|have|with|for|of)_ed(?=\s?[.,;]|_(?:and|since|for)) genital(?:s|ia)? private_parts privates
        down_(?:there|below) perine(?:um|al)
        (?:pain|painful|hurts?|blood)_(?:during|with|after|on)_(?:sex|intercourse|penetration)
        painful_(?:sex|intercourse) when_(?:he_comes|i_cum|he_cums)
        """
    ),
    "sex hormones or gender identity": Concept(
        r"""
        testosterone* dihydrotestosterone androgel low_t *o?estrog* *o?estradiol o?estriol o?estrone *progest*
        premarin provera tibolone *androgen* androstenedione andropause hormone_(?:replacement|therapy)
        *gonad* *virili[sz]* (?:femini|masculini)[sz]* hirsut* leupro(?:lide|relin) lupron goserelin zoladex
        triptorelin elagolix relugolix danazol cyproterone tanner_(?:stage*|\d|[iv]+) sexual_maturity_rating
        (?:precocious|delayed)_puberty secondary_sex* ambiguous_genitalia congenital_adrenal_hyperplasia
        21_hydroxylase kallmann* transgender* transsexual*
        trans_(?:m[ae]n|wom[ae]n|male|female|masc*|fem|feminine|girl|boy|guy|person) (?:am|is|i'm)_trans(?!-)
        non_binary gender_(?:dysphoria|identity|affirm*|reassign*|transition|fluid|queer|incongruence)
        (?:assigned|born)_(?:a_)?(?:fe)?male (?:top|bottom)_surgery puberty_blockers? intersex a[fm]ab ftm mtf
        hrt trt evorel estradot climara vagifem estrace elleste utrogestan prempro sustanon nebido testogel
        tostran anabolic_steroids? pubarche adrenarche hermaphrod* swyer* 5_(?:alpha|α)_reductase
        """,
        "MHT GnRH DHEA DHEAS SHBG",
    ),
    "sexual history": Concept(
        r"""
        (?:sex|intercourse|active|relations|sleeps)_(?:only_|exclusively_)?with_(?:(?:both|other|multiple|several|a|one|two|\d+)_)?(?:m[ae]n|wom[ae]n|(?:fe)?males?)
        (?:fe)?male_(?:sex(?:ual)?_)?partners? same_sex gay lesbian homosexual* bisexual*
        """,
        "MSM WSW",
    ),
    "a statement about one sex": Concept(
        r"""
        (?:in|among|for|than)_(?:(?:young|older|elderly|adult|most|all)_)?(?:men|women|(?:fe)?males|boys|girls)
        (?:in|among)_(?:fe)?male(?!_patient) (?:fe)?male_(?:sex|gender) sex_specific
        """
    ),
    "sex-linked inheritance": Concept(
        r"""
        [xy]_(?:linked|chromosom*) sex_(?:linked|chromosom*) ha?emophili(?:a|as|ac|acs) g6pd
        glucose_6_phosphate_dehydrogenase duchenne* becker(?:'s)?_(?:muscular|dystrophy) dystrophin*
        turner(?:'s|s)?_syndrome turner's klinefelter* karyotyp* barr_bod* fragile_x rett(?:'s)? fabry*
        lesch_nyhan wiskott* bruton(?:'s)?(?!_tyrosine) hunter(?:'s)?_syndrome alport* menkes
        adrenoleukodystrophy ornithine_transcarbamylase chronic_granulomatous_disease nitroblue_tetrazolium
        dihydrorhodamine (?:oxidative|respiratory)_burst colou?r_blind* factor_(?:viii|ix|8|9)_deficiency
        christmas_disease 4[5-8],?_x[xyo]{0,3}
        """,
        "XXY XYY",
    ),
}
